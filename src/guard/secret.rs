//! The secret in the webhooks' paths, which tells the API server from any other caller.

use subtle::ConstantTimeEq;

/// 32 hexadecimal digits, which is the form that `cluster` removes from error messages.
#[derive(Clone)]
pub(super) struct Secret(String);

impl Secret {
    pub fn random() -> Self {
        Self(uuid::Uuid::new_v4().simple().to_string())
    }

    pub fn parse(text: &str) -> Option<Self> {
        (text.len() == 32 && text.bytes().all(|digit| digit.is_ascii_hexdigit())).then(|| Self(text.into()))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

#[derive(Default)]
pub(super) struct Secrets {
    /// The one in the configuration, as last read or written.
    pub published: Option<Secret>,
    /// The one that we last wrote, or are writing.
    pub newest: Option<Secret>,
}

impl Secrets {
    pub fn accepts(&self, offered: &str) -> bool {
        is(&self.published, offered) || self.is_newest(offered)
    }

    pub fn is_newest(&self, offered: &str) -> bool {
        is(&self.newest, offered)
    }
}

fn is(secret: &Option<Secret>, offered: &str) -> bool {
    secret.as_ref().is_some_and(|secret| secret.0.as_bytes().ct_eq(offered.as_bytes()).into())
}
