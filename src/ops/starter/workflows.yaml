# Agents, phases and workflows. `animus config validate` checks this file.

# agents:
#   writer:
#     description: Drafts text
#     tool: claude

phases:
  # draft: {mode: agent, agent: writer, directive: Write a first draft.}
  check:
    mode: command
    command: {program: sh, args: [-c, "echo checked"], timeout_secs: 60}
  review:
    mode: manual
    manual: {instructions: Look it over.}

workflows:
  - {id: standard, name: Standard, phases: [check, review]}
