//! Sending to webhooks, from behind the guard.

use reqwest::Url;

use super::guard::Guard;

const LONGEST_URL: usize = 2000;

pub struct Webhooks {
    guard: Guard,
}

impl Webhooks {
    pub fn new(allowed_hosts: &[String]) -> Self {
        Self { guard: Guard::new(allowed_hosts) }
    }

    /// Whether it could be sent to now. Each delivery is checked again.
    pub async fn vet(&self, url: &str) -> Result<(), String> {
        self.guard.vet(&parse(url)?).await.map_err(|refusal| refusal.to_string())
    }
}

fn parse(url: &str) -> Result<Url, String> {
    if url.len() > LONGEST_URL {
        return Err(format!("the URL may have at most {LONGEST_URL} bytes"));
    }
    Url::parse(url.trim())
        .map_err(|why| format!("that is not a URL ({why}); write it like https://example.com/hook"))
}
