//! The same walk, over the API.

use super::*;
use crate::people::{call, serve};

#[test]
fn over_the_api_actors_reach_only_their_own_records_under_a_permit_all() {
    let served = serve(site(PERMIT_ALL));
    for (case, _, audience) in audiences().filter(|(.., audience)| audience != PERSON_ONLY) {
        println!("{}", case.tool);
        if audience != "actor-bound" {
            call(&served, ADMIN, case.tool, json!({})).denied_by(&audience);
            continue;
        }
        let arguments = (case.prepare)(&served.site, ALICE);
        for stranger in STRANGERS {
            assert_blind(&case, stranger, &arguments, |arguments| {
                call(&served, stranger, case.tool, arguments)
            });
        }
        call(&served, ALICE, case.tool, arguments).ok();
    }
}
