//! Cedar's answer, with the policies that gave it.

use cedar_policy::{AuthorizationError, Decision, PolicyId, PolicySet, Response};
use schemars::JsonSchema;
use serde::Serialize;

use super::index::annotation;
use crate::base::error::{Error, ErrorCode, Result};
use crate::model::records::audit::PolicyName;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, JsonSchema)]
#[must_use]
pub struct Verdict {
    pub allowed: bool,
    /// The deciding policies, by id. None for a denial means that nothing permits the request.
    pub policies: Vec<Citation>,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, JsonSchema)]
pub struct Citation {
    pub id: PolicyName,
    pub reason: Option<String>,
    /// Why the policy failed to evaluate. It may quote a record, so callers are not shown it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

impl Verdict {
    /// Cedar skips a policy whose evaluation fails, even a forbid. Here the failure denies.
    pub(super) fn of(response: &Response, policies: &PolicySet) -> Result<Self> {
        let failed =
            response.diagnostics().errors().map(|AuthorizationError::PolicyEvaluationError(failure)| {
                Citation::of(failure.policy_id(), policies, Some(failure.inner().to_string()))
            });
        let mut cited = failed.collect::<Result<Vec<_>>>()?;
        let allowed = response.decision() == Decision::Allow && cited.is_empty();
        if allowed || response.decision() == Decision::Deny {
            for id in response.diagnostics().reason() {
                cited.push(Citation::of(id, policies, None)?);
            }
        }
        cited.sort();
        Ok(Self { allowed, policies: cited })
    }

    pub fn names(&self) -> Vec<PolicyName> {
        self.policies.iter().map(|policy| policy.id.clone()).collect()
    }

    /// The `forbidden` error for a denial, which names the deciding policies.
    pub fn refusal(&self, action: &str) -> Error {
        let told = |policy: &Citation| Citation {
            reason: policy
                .error
                .as_ref()
                .map(|_| "It could not be evaluated for this request.".to_owned())
                .or(policy.reason.clone()),
            error: None,
            ..policy.clone()
        };
        let told: Vec<_> = self.policies.iter().map(told).collect();
        let message = |policies: &[Citation]| match policies {
            [] => format!("{action} is denied: no policy permits it"),
            _ => format!(
                "{action} is denied by {}",
                policies.iter().map(ToString::to_string).collect::<Vec<_>>().join(" And by ")
            ),
        };
        Error::new(ErrorCode::Forbidden, message(&told))
            .with_details(serde_json::json!({"policies": told}))
            .because(message(&self.policies))
    }
}

impl Citation {
    pub(super) fn of(id: &PolicyId, policies: &PolicySet, error: Option<String>) -> Result<Self> {
        let name: &str = id.as_ref();
        let reason = policies.policy(id).and_then(|policy| annotation(policy, "reason"));
        Ok(Self { id: name.parse()?, reason: reason.map(str::to_owned), error })
    }
}

impl std::fmt::Display for Citation {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.error.as_ref().or(self.reason.as_ref()) {
            Some(why) => write!(f, "`{}`: {why}", self.id),
            None => write!(f, "`{}`.", self.id),
        }
    }
}
