// What an agent's own tools never do.

@id("gateway-files-closed")
@reason("No file tool and no redirection is allowed one of the gateway's files.")
forbid (principal, action in [Action::"animus.client.read", Action::"animus.client.write"], resource)
when { context.path.gateway };

@id("local-network-closed")
@reason("No run connects to a local address that the settings do not list.")
forbid (principal, action == Action::"animus.client.connect", resource)
when { context.input.local };

@id("no-remote-client-tools")
@reason("No remote caller has the gateway look at its own disk.")
forbid (principal, action in Action::"animus.client", resource)
when { context.via.surface != Surface::"cli" };
