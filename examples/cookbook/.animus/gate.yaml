# The settings that the recipes need. No server is behind them: they are for `animus policy test`.
upstreams:
  desk:
    command: desk-server
    args: ["{partition_dir}"]
    read: [read_file]
    paths: {base: "{partition_dir}", arguments: [path]}
    destinations: {arguments: [to], known: ["*@acme.example"]}

counters:
  paid: {per: account, window: 1d, tools: [desk.pay], sum: amount}
