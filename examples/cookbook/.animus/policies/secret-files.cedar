@id("secret-files")
@reason("Secret files are not for an agent.")
forbid (principal, action in [Action::"desk", Action::"animus.client.read"], resource)
when { context has path && (context.path.name like ".env*" || context.path.segments.contains(".ssh")) };
