//! The cost of the release binary, with auditing on, as ratios of things measured side by side.
#![expect(clippy::print_stdout, reason = "the table is this program's output")]

mod application;
mod calls;
mod cerbos;
mod credentials;
mod envoy;
mod floods;
mod history;
mod hosted;
mod large_sites;
mod load;
mod measure;
mod nginx;
mod people;
mod postgres;
mod race;
mod rig;
mod run;
mod scale;
mod session;
mod site;
mod traffic;
mod trail;
mod usage;
mod waiting;
mod writers;

use measure::Row;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;
type Group = (&'static str, fn() -> Result<Vec<Row>>);

const GROUPS: &[Group] = &[
    ("call", calls::against_cerbos),
    ("start", calls::short_processes),
    ("upstream", calls::through_the_gateway),
    ("confine", calls::confined_start),
    ("run", run::hook_and_download),
    ("race", race::against_proxies),
    ("pause", race::after_a_pause),
    ("postgres", hosted::against_sqlite),
    ("trips", hosted::round_trips),
    ("metrics", hosted::with_metrics),
    ("credentials", credentials::as_each_user),
    ("history", history::labels_and_counters),
    ("application", application::facts_results_and_rules),
    ("api", people::through_the_api),
    ("writers", writers::many_writers),
    ("tenants", writers::quiet_tenant),
    ("floods", floods::beside_a_quiet_tenant),
    ("soak", floods::changing_accounts),
    ("wait-upstream", waiting::on_an_upstream),
    ("wait-person", waiting::on_a_person),
    ("kills", writers::killed),
    ("policies", scale::many_policies),
    ("large", large_sites::check_and_reload),
    ("subjects", scale::many_subjects),
    ("list", scale::filtered_list),
    ("trail", trail::long_trail),
    ("chain", trail::chain),
    ("readers", load::many_readers),
    ("memory", load::memory),
];

fn main() -> Result<()> {
    let wanted: Vec<String> = std::env::args().skip(1).filter(|word| word != "--bench").collect();
    if let Some(unknown) = wanted.iter().find(|word| GROUPS.iter().all(|(name, _)| name != word)) {
        let names: Vec<_> = GROUPS.iter().map(|(name, _)| name).collect();
        return Err(format!("there is no group {unknown}; there are {names:?}").into());
    }
    println!("| Work | Measured | Against | Result | Target | Met |\n|---|---|---|---|---|---|");
    for (_, run) in
        GROUPS.iter().filter(|(name, _)| wanted.is_empty() || wanted.iter().any(|word| word == name))
    {
        run()?.iter().for_each(|row| println!("{row}"));
    }
    Ok(())
}
