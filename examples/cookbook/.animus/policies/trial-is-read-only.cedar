@id("trial-is-read-only")
@reason("A trial cannot change anything.")
forbid (principal in Tenant::"trial", action in Action::"write", resource);
