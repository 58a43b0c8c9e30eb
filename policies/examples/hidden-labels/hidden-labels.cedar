// Forbidding the read action hides the record from every other action, and from lists.
@id("hidden-labels")
@reason("Agents do not see subjects labelled secret or hr.")
forbid (principal, action == Action::"animus.subject.get", resource)
when { context.via.model && resource.labels.containsAny(["secret", "hr"]) };
