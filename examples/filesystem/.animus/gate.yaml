# The official filesystem server, with a process and a folder for each user of each tenant.
# Install it with: npm install --global @modelcontextprotocol/server-filesystem@2026.8.31
upstreams:
  files:
    command: mcp-server-filesystem
    args: ["{partition_dir}"]
    # The program is a script, which finds `node` on PATH.
    pass_env: [PATH]
    # The kernel keeps it to that folder, and off the network. This needs Linux 6.7.
    sandbox: {network: false}
    # No call can move a link while another's paths are checked and used.
    serial: true
    paths:
      base: "{partition_dir}"
      arguments: [path, paths, source, destination]
    read:
      - directory_tree
      - get_file_info
      - list_allowed_directories
      - list_directory
      - list_directory_with_sizes
      - read_file
      - read_media_file
      - read_multiple_files
      - read_text_file
      - search_files
