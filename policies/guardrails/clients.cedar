// What no site can let an agent's own tools do.

@id("gateway-files")
@reason("The gateway's own files are not for an agent's tools.")
forbid (principal, action in [Action::"animus.client.read", Action::"animus.client.write"], resource)
when { context.path.gateway };

@id("no-local-network")
@reason("This machine and private networks are reached only as `run.local` lists them.")
forbid (principal, action == Action::"animus.client.connect", resource)
when { context.input.local };

// Paths are looked up on the gateway's own disk.
@id("clients-are-local")
@reason("A client asks about its own tools on the machine that it runs on.")
forbid (principal, action in Action::"animus.client", resource)
unless { context.via.surface == Surface::"cli" };
