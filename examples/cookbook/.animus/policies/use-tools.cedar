@id("use-tools")
@reason("Accounts may use the server, and their agents' shell and files.")
permit (principal is Account, action in [Action::"desk", Action::"animus.client.shell", Action::"animus.client.read"], resource);
