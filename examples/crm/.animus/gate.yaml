facts:
  schema: {region: string, manager: boolean, responders: [string]}
  file: .animus/facts.yaml

tenant_rules: true

upstreams:
  crm:
    command: python3
    args: [server.py]
    shared: true
    tenants: [acme, globex]
    read: [search, get_customer]
    records:
      Customer:
        attributes: {region: string}
        fields: [credit]
        in:
          search: {at: "/customers/*"}
          get_customer: {at: ""}
    unfiltered: [refund]
