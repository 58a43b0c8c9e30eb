// This site's policies. Every .cedar file below this folder is added to the built-in ones, which
// already keep each user and tenant apart; nothing here can weaken that.
//
// Uncomment an example to try it. It holds from the next call, on running servers too.
// `animus policy validate` checks this folder.

// @id("hide-secrets-from-agents")
// @reason("Agents do not see subjects labelled secret.")
// forbid (principal, action == Action::"animus.subject.get", resource)
// when { context.via.model && resource.labels.contains("secret") };

// @id("unattended-close")
// @reason("A scheduled agent closes a task only with a person's approval.")
// forbid (principal, action == Action::"animus.subject.status", resource)
// when { context.via.unattended && context.input.status == SubjectStatus::"done" }
// unless { context has approval };
