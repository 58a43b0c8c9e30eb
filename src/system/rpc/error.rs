//! JSON-RPC's error object, and the codes that the gateway uses.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::base::error::{Error, ErrorCode};

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct RpcError {
    pub code: RpcCode,
    pub message: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub data: Option<Box<Value>>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct RpcCode(pub i64);

impl RpcCode {
    pub const PARSE_ERROR: Self = Self(-32700);
    pub const INVALID_REQUEST: Self = Self(-32600);
    pub const METHOD_NOT_FOUND: Self = Self(-32601);
    pub const INVALID_PARAMS: Self = Self(-32602);
    pub const INTERNAL_ERROR: Self = Self(-32603);
    pub const RESOURCE_NOT_FOUND: Self = Self(-32002);
    pub const HEADER_MISMATCH: Self = Self(-32020);
    pub const URL_ELICITATION_REQUIRED: Self = Self(-32042);
    pub const UNSUPPORTED_REVISION: Self = Self(-32022);
}

impl RpcError {
    pub fn new(code: RpcCode, message: impl ToString) -> Self {
        Self { code, message: message.to_string(), data: None }
    }

    /// The gateway's own error object goes along as the data.
    pub fn with_code(code: RpcCode, error: &Error) -> Self {
        Self { code, message: error.to_string(), data: serde_json::to_value(error).ok().map(Box::new) }
    }
}

impl From<Error> for RpcError {
    fn from(error: Error) -> Self {
        let code = match error.code() {
            ErrorCode::InvalidInput => RpcCode::INVALID_PARAMS,
            ErrorCode::NotFound => RpcCode::RESOURCE_NOT_FOUND,
            ErrorCode::Forbidden => RpcCode::INVALID_REQUEST,
            _ => RpcCode::INTERNAL_ERROR,
        };
        Self::with_code(code, &error)
    }
}
