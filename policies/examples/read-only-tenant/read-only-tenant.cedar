@id("read-only-tenant")
@reason("This workspace is archived. It can be read, and not changed.")
forbid (principal in Tenant::"archive", action in Action::"write", resource);
