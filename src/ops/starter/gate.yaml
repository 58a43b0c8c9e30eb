# The gateway's settings. Everything here is optional.

audit:
  # Arguments that the audit trail keeps as hashes only, by name.
  redact: []
