//! The tree of commands, made from the catalog. A command's flags are built only if it is used.

use clap::{Arg, ArgMatches, Args, Command, value_parser};
use clap_complete::Shell;

use super::agent;
use super::{arguments, globals, serve};
use crate::model::catalog::Action;
use crate::ops;
use crate::ops::runner::detach;

/// A command line's remaining words, and the action that it ends at.
type Route = (Vec<&'static str>, &'static Action);

pub fn root(actions: &'static [Action]) -> Command {
    let root = Command::new("animus").version(env!("CARGO_PKG_VERSION")).about(env!("CARGO_PKG_DESCRIPTION"));
    let root = root.help_template(include_str!("help.txt"));
    let routes = actions.iter().flat_map(|action| paths(action).map(move |path| (path, action))).collect();
    let serve = Command::new("serve").about("Serve the tools to an MCP client.");
    let serve = serve.defer(|serve| globals::add(serve::ServeFlags::augment_args(serve)));
    let run =
        Command::new("run").about("Run a coding agent in a sandbox, with its tools and connections decided.");
    let run = run.defer(|run| globals::add(agent::RunFlags::augment_args(run)));
    let hook = Command::new("hook").about("Decide a client's call of one of its own tools, given on stdin.");
    let hook = hook.defer(|hook| globals::add(agent::HookFlags::augment_args(hook)));
    let call = Command::new("call")
        .about("Run any operation by its tool name.")
        .arg(Arg::new("tool").required(true).help("The tool's name, such as animus.subject.get"))
        .arg(
            Arg::new("args")
                .long("args")
                .value_name("JSON")
                .help("Its arguments as a JSON object, or - to read them from stdin"),
        );
    let completions = Command::new("completions")
        .about("Print a shell's completion script.")
        .arg(Arg::new("shell").required(true).value_parser(value_parser!(Shell)));
    branch(root, routes)
        .subcommand(branch(Command::new("mcp").about("The MCP server."), Vec::new()).subcommand(serve))
        .subcommands([run, hook])
        .mut_subcommand("interactions", |group| {
            let watch = Command::new("watch").about("Answer held calls and questions as they come.");
            group.subcommand(watch.defer(globals::add))
        })
        .subcommands(
            [call, completions, Command::new(detach::COMMAND).hide(true)]
                .map(|command| command.defer(globals::add)),
        )
}

/// The words of the command that was given, and its own matches.
pub fn chosen(matches: &ArgMatches) -> (Vec<&str>, &ArgMatches) {
    let (mut path, mut leaf) = (Vec::new(), matches);
    while let Some((word, inner)) = leaf.subcommand() {
        path.push(word);
        leaf = inner;
    }
    (path, leaf)
}

pub fn action_at<'a>(actions: &'a [Action], path: &[&str]) -> Option<&'a Action> {
    actions.iter().find(|action| paths(action).any(|words| words == path))
}

fn paths(action: &Action) -> impl Iterator<Item = Vec<&'static str>> + use<> {
    action.declaration.into_iter().flat_map(|declaration| {
        let others = declaration.commands.iter().map(|command| command.split(' ').collect());
        std::iter::once(declaration.words().collect()).chain(others)
    })
}

fn branch(mut command: Command, mut routes: Vec<Route>) -> Command {
    while let Some(word) = routes.first().and_then(|(words, _)| words.first().copied()) {
        let below: Vec<Route> = routes
            .extract_if(.., |(words, _)| words.first() == Some(&word))
            .map(|(words, action)| (words[1..].to_vec(), action))
            .collect();
        command = command.subcommand(match below.as_slice() {
            // `defer` takes no closure, so the action's name rides along as the display name.
            [(rest, action)] if rest.is_empty() => {
                Command::new(word).about(&*action.description).display_name(&*action.name).defer(leaf)
            }
            _ => {
                let mut words: Vec<_> =
                    below.iter().filter_map(|(words, _)| words.first().copied()).collect();
                words.dedup();
                branch(Command::new(word).about(words.join(", ")), below)
            }
        });
    }
    command
        .subcommand_required(true)
        .arg_required_else_help(true)
        .disable_help_subcommand(true)
        .defer(globals::add)
}

fn leaf(command: Command) -> Command {
    let actions = ops::registry().map_or(&[][..], |registry| registry.actions());
    match actions.iter().find(|action| Some(&*action.name) == command.get_display_name()) {
        Some(action) => globals::add(
            arguments::add(command, action).after_help(format!("Tool and Cedar action: {}", action.name)),
        ),
        None => command,
    }
}
