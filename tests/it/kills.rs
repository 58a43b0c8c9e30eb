//! A server that is killed under load keeps its promises. The benchmark runs this with more kills.

#[path = "../../benches/ratios/rig/mod.rs"]
mod rig;

use crate::support::*;

#[test]
#[ignore = "starts a server 200 times, which is quick only with the release binary"]
fn two_hundred_kills_of_a_loaded_server_lose_nothing_and_repeat_nothing() {
    let report = rig::kills::run(&binary(), 200).unwrap();
    println!("{} calls were acknowledged, and {} cut off", report.acknowledged, report.cut_off);
    assert!(
        report.faults.is_empty(),
        "{} faults: {:#?}",
        report.faults.len(),
        report.faults.chunks(5).next()
    );
    assert!(report.cut_off > 0, "no kill came between an upstream's run and its answer");
}
