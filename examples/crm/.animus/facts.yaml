acme:
  alice: {region: eu, manager: false, responders: [bob]}
  bob: {region: us, manager: true, responders: []}
globex:
  alice: {region: eu, manager: true, responders: []}
