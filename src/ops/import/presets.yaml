# What the import knows of popular servers. A preset applies if the server's command line or URL has one
# of `names`, and it offers all of `tools`. Names that a server does not have are left out.
# `private` marks a tool that gives the user's own data, and `untrusted` one that gives strangers' text.
- names: [server-filesystem]
  tools: [read_text_file, write_file, list_allowed_directories]
  read: [read_file, read_text_file, read_media_file, read_multiple_files, list_directory, list_directory_with_sizes,
    directory_tree, search_files, get_file_info, list_allowed_directories]
  paths: [path, paths, source, destination]
  needs_folder: true
  labels: {private: [read_file, read_text_file, read_media_file, read_multiple_files]}
- names: [mcp-server-git, mcp_server_git]
  tools: [git_status, git_commit]
  read: [git_status, git_diff_unstaged, git_diff_staged, git_diff, git_log, git_branch]
  paths: [repo_path, files]
  relative_to: {files: repo_path}
  labels: {private: [git_diff_unstaged, git_diff_staged, git_diff, git_log, git_show]}
  serial: true
- names: [mcp-server-fetch, mcp_server_fetch]
  tools: [fetch]
  read: [fetch]
  labels: {untrusted: [fetch]}
  destinations: [url]
- names: [server-memory]
  tools: [create_entities, read_graph]
  read: [read_graph, search_nodes, open_nodes]
  labels: {private: [read_graph, search_nodes, open_nodes]}
  serial: true
- names: [mcp-server-time, mcp_server_time]
  tools: [get_current_time]
  read: [get_current_time, convert_time]
- names: [github-mcp-server, server-github, "://api.githubcopilot.com/"]
  tools: [get_file_contents, search_repositories]
  read: [get_me, get_file_contents, get_commit, get_issue, issue_read, get_pull_request, pull_request_read, list_branches,
    list_commits, list_issues, list_pull_requests, list_releases, list_tags, search_code, search_issues,
    search_pull_requests, search_repositories]
  labels:
    private: [get_file_contents, get_commit, search_code]
    untrusted: [get_file_contents, get_commit, get_issue, issue_read, get_pull_request, pull_request_read, list_commits,
      list_issues, list_pull_requests, list_releases, search_code, search_issues, search_pull_requests, search_repositories]
- names: ["@playwright/mcp", playwright-mcp]
  tools: [browser_navigate, browser_snapshot]
  read: [browser_navigate, browser_navigate_back, browser_wait_for]
  labels: {untrusted: [browser_navigate, browser_navigate_back, browser_wait_for, browser_snapshot]}
  destinations: [url]
  serial: true
