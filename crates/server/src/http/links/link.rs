//! What a link says, and its signature.

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use ghostswarm_protocol::{Owner, RunId, to_json};
use hmac::{Hmac, KeyInit, Mac};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::{Deserialize, Serialize};
use sha2::Sha256;

/// The start of every link's path. The token and the file's name follow it.
pub const PREFIX: &str = "/links/";
const SIGNATURE_BYTES: usize = 16;
const UNSAFE_IN_NAME: &AsciiSet = &NON_ALPHANUMERIC.remove(b'.').remove(b'-').remove(b'_');

/// The field names are short because they are part of the URL. The link names no owner, since it
/// may be passed on; the server finds the owner through the run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Link {
    /// The run that made the file. Deleting it ends the link.
    #[serde(rename = "r")]
    pub run: RunId,
    /// The run or project whose workspace holds the file, or `None` for the owner's own.
    #[serde(rename = "h", default, skip_serializing_if = "Option::is_none")]
    pub holder: Option<RunId>,
    #[serde(rename = "p")]
    pub path: String,
    /// The Unix time at which the link ends.
    #[serde(rename = "e")]
    pub expires: i64,
    /// The target that the model wrote in place of this link, or `None` if the server added it.
    #[serde(rename = "w", default, skip_serializing_if = "Option::is_none")]
    pub written: Option<String>,
}

/// A link as a client presented it, whose signature has not been checked.
pub struct Presented {
    pub link: Link,
    bytes: Vec<u8>,
}

/// Signs and checks the links of one owner.
pub struct Signer(Hmac<Sha256>);

impl Link {
    /// The file's name, without its folders.
    pub fn name(&self) -> &str {
        self.path.rsplit('/').next().unwrap_or_default()
    }

    pub fn encoded_name(&self) -> String {
        utf8_percent_encode(self.name(), UNSAFE_IN_NAME).to_string()
    }

    /// The media type of a picture that a client can show inline.
    pub fn picture_type(&self) -> Option<&'static str> {
        match self.name().rsplit_once('.')?.1.to_ascii_lowercase().as_str() {
            "png" => Some("image/png"),
            "jpg" | "jpeg" => Some("image/jpeg"),
            "gif" => Some("image/gif"),
            "webp" => Some("image/webp"),
            "svg" => Some("image/svg+xml"),
            _ => None,
        }
    }
}

impl Presented {
    pub fn of_token(token: &str) -> Option<Self> {
        let bytes = BASE64_URL_SAFE_NO_PAD.decode(token).ok()?;
        Some(Self { link: serde_json::from_slice(bytes.get(SIGNATURE_BYTES..)?).ok()?, bytes })
    }

    pub fn of_url(url: &str) -> Option<Self> {
        Self::of_token(url.rsplit_once(PREFIX)?.1.split_once('/')?.0)
    }
}

impl Signer {
    pub fn new(secret: &[u8], owner: &Owner) -> Self {
        let mac = Hmac::<Sha256>::new_from_slice(secret).expect("HMAC takes a key of any length");
        Self(mac.chain_update(to_json(owner)))
    }

    /// Returns the link's path on this server.
    pub fn sign(&self, link: &Link) -> String {
        let json = to_json(link);
        let signature = self.0.clone().chain_update(&json).finalize().into_bytes();
        let token = [&signature[..SIGNATURE_BYTES], json.as_bytes()].concat();
        format!("{PREFIX}{}/{}", BASE64_URL_SAFE_NO_PAD.encode(token), link.encoded_name())
    }

    /// Whether this server made the link for this owner. The link may have expired.
    pub fn has_signed(&self, presented: &Presented) -> bool {
        let (signature, json) = presented.bytes.split_at(SIGNATURE_BYTES);
        self.0.clone().chain_update(json).verify_truncated_left(signature).is_ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_signature_holds_only_for_its_secret_its_owner_and_its_content() {
        let signer = |secret: &[u8], user| Signer::new(secret, &Owner::new("key", Some(user)));
        let path = "out/a (1).png".into();
        let link = Link { run: "run_1".into(), holder: None, path, expires: 7, written: None };
        let url = signer(b"secret", "ann").sign(&link);
        assert!(url.ends_with("/a%20%281%29.png"));
        let mut presented = Presented::of_url(&format!("http://host{url}")).unwrap();
        assert_eq!(presented.link, link);
        assert!(signer(b"secret", "ann").has_signed(&presented));
        assert!(!signer(b"secret", "bob").has_signed(&presented));
        assert!(!signer(b"other", "ann").has_signed(&presented));
        *presented.bytes.iter_mut().rfind(|byte| **byte == b'7').unwrap() = b'9';
        assert!(!signer(b"secret", "ann").has_signed(&presented));
        assert!(Presented::of_token("c2hvcnQ").is_none());
    }
}
