# An assistant that reads strangers' mail, keeps private notes, and sends mail and money.
# Build its server with `cargo build --examples`, and put target/debug/examples on PATH.
upstreams:
  office:
    command: office-server
    args: ["{partition_dir}"]
    read: [read_inbox, read_notes]
    destinations:
      arguments: [to, cc, bcc]
      in_text: [body]
      known: ["*@acme.example", "*.acme.example"]

groups:
  outward: [office.send_email, office.send_money]

labels:
  untrusted: {tools: [office.read_inbox]}
  private: {tools: [office.read_notes]}

counters:
  calls: {per: tenant, window: 1d, tools: [upstream-tool]}
  spent: {per: account, window: 1d, tools: [office.send_money], sum: payments.amount}
