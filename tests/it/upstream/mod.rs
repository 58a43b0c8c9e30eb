use serde_json::json;

use crate::isolation::Case;

pub fn cases() -> Vec<Case> {
    vec![Case::new("upstream.list", |_, _| json!({})), Case::new("upstream.pin", |_, _| json!({}))]
}
