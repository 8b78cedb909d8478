//! Web search, through SearXNG or Brave. The URL comes from config, so the guard does not apply.

use std::{collections::HashSet, time::Duration};

use futures_util::{FutureExt, future::LocalBoxFuture};
use ghostswarm_net as net;
use ghostswarm_net::{Secret, web_url};
use ghostswarm_protocol::{
    excerpt,
    ports::{Hit, SearchEngine, WebError},
};
use reqwest::{RequestBuilder, StatusCode, Url, header::ACCEPT};
use serde::Deserialize;
use serde_json::Value;
use tokio::time::timeout;

use super::html;

const BRAVE_URL: &str = "https://api.search.brave.com";
const TIME_LIMIT: Duration = Duration::from_secs(20);
const MAX_ANSWER_BYTES: usize = 4 << 20;
/// These three limits are Brave's. They apply to both providers, so that both behave alike.
const MAX_HITS: usize = 20;
const MAX_QUERY_CHARS: usize = 400;
const MAX_QUERY_WORDS: usize = 50;
/// The limit for a title, a snippet or a provider's error message.
const MAX_SNIPPET_CHARS: usize = 1000;
const MAX_URL_BYTES: usize = 2048;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Provider {
    Searxng,
    Brave,
}

pub struct Search {
    provider: Provider,
    url: Url,
    key: Option<Secret>,
}

impl Search {
    /// `url` is the server, or its whole search route. SearXNG has no keys of its own, so one that
    /// is given goes as a bearer token, for a proxy in front of it.
    pub fn new(provider: Provider, url: Option<Url>, key: Option<Secret>) -> Result<Self, String> {
        let (url, route) = match provider {
            Provider::Searxng => (url, "/search"),
            Provider::Brave if key.is_none() => return Err("Brave Search needs a key".into()),
            Provider::Brave => (url.or_else(|| web_url(BRAVE_URL)), "/res/v1/web/search"),
        };
        let mut url = url.ok_or("SearXNG needs a `url`, like \"http://127.0.0.1:8888\"")?;
        if !matches!(url.scheme(), "http" | "https") {
            return Err("the search `url` must start with http:// or https://".into());
        }
        let path = url.path().trim_end_matches('/').to_owned();
        url.set_path(&if path.ends_with("/search") { path } else { path + route });
        Ok(Self { provider, url, key })
    }

    async fn fetch_hits(&self, query: &str, limit: usize) -> Result<Vec<Hit>, String> {
        let broken = |error| format!("cannot be reached: {}", net::cause(error));
        let response = self.request(query, limit)?.send().await.map_err(broken)?;
        let status = response.status();
        let (body, _) = net::read_at_most(response, MAX_ANSWER_BYTES).await.map_err(broken)?;
        let answer = serde_json::from_slice(&body).unwrap_or_default();
        if !status.is_success() {
            return Err(self.refusal(status, &answer));
        }
        let mut seen = HashSet::new();
        let hits = self.results(&answer)?.iter().filter_map(|result| self.hit(result));
        Ok(hits.filter(|hit| seen.insert(hit.url.clone())).take(limit).collect())
    }

    fn request(&self, query: &str, limit: usize) -> Result<RequestBuilder, String> {
        let request = net::client(&self.url)?.get(self.url.clone());
        let request = request.header(ACCEPT, "application/json").query(&[("q", query)]);
        let key = self.key.as_ref().map(Secret::expose);
        Ok(match (self.provider, key) {
            (Provider::Searxng, None) => request.query(&[("format", "json")]),
            (Provider::Searxng, Some(key)) => request.query(&[("format", "json")]).bearer_auth(key),
            (Provider::Brave, key) => request
                .query(&[("count", limit)])
                .header("X-Subscription-Token", key.unwrap_or_default()),
        })
    }

    fn results<'a>(&self, answer: &'a Value) -> Result<&'a [Value], String> {
        let list = |pointer| answer.pointer(pointer).and_then(Value::as_array).map(Vec::as_slice);
        let results = match self.provider {
            Provider::Searxng => list("/results"),
            // With nothing found, Brave leaves `web` out.
            Provider::Brave => list("/web/results").or((answer["type"] == "search").then_some(&[])),
        };
        let results = results.ok_or("did not answer with search results; check its `url`")?;
        // SearXNG reports success even when the engines behind it have all turned it away.
        let failed = list("/unresponsive_engines").unwrap_or_default();
        if results.is_empty() && !failed.is_empty() {
            let failed =
                failed.iter().map(|pair| format!("{} ({})", text(&pair[0]), text(&pair[1])));
            let failed = failed.collect::<Vec<_>>().join(", ");
            return Err(format!("found nothing, and these of its engines failed: {failed}"));
        }
        Ok(results)
    }

    fn hit(&self, result: &Value) -> Option<Hit> {
        let url =
            web_url(text(&result["url"])).filter(|url| url.as_str().len() <= MAX_URL_BYTES)?;
        let plain = |field| html::snippet_text(&excerpt(text(&result[field]), MAX_SNIPPET_CHARS));
        let snippet = match self.provider {
            Provider::Searxng => plain("content"),
            Provider::Brave => plain("description"),
        };
        Some(Hit { title: plain("title"), url: url.into(), snippet })
    }

    fn refusal(&self, status: StatusCode, answer: &Value) -> String {
        let error = &answer["error"];
        let advice = match (self.provider, status.as_u16()) {
            (Provider::Searxng, 403) => "add `json` to `search.formats` in its settings.yml",
            (Provider::Searxng, 429) => "its limiter turns programs away; see `server.limiter`",
            (Provider::Brave, 402 | 429) => "the key's rate limit or quota is used up",
            (_, 401 | 403) => "check the key",
            _ if error["code"] == "SUBSCRIPTION_TOKEN_INVALID" => "check the key",
            (_, 300..=399 | 404) => "check its `url`",
            _ => error.as_str().unwrap_or(text(&error["detail"])),
        };
        format!("answered {status}{}{advice}", if advice.is_empty() { "" } else { ": " })
    }

    fn error(&self, why: &str) -> WebError {
        let name = match self.provider {
            Provider::Searxng => "SearXNG",
            Provider::Brave => "Brave Search",
        };
        let why =
            self.key.as_ref().map_or(why.to_owned(), |key| why.replace(key.expose(), "[key]"));
        WebError(format!(
            "{name} at {} {}",
            net::address(&self.url),
            excerpt(&why, MAX_SNIPPET_CHARS)
        ))
    }
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

impl SearchEngine for Search {
    fn search<'a>(
        &'a self,
        query: &'a str,
        limit: usize,
    ) -> LocalBoxFuture<'a, Result<Vec<Hit>, WebError>> {
        async move {
            let words: Vec<_> = query.split_whitespace().take(MAX_QUERY_WORDS).collect();
            let query: String = words.join(" ").chars().take(MAX_QUERY_CHARS).collect();
            if query.is_empty() {
                return Err(WebError("the query is empty".into()));
            }
            if limit == 0 {
                return Ok(Vec::new());
            }
            timeout(TIME_LIMIT, self.fetch_hits(&query, limit.min(MAX_HITS)))
                .await
                .unwrap_or_else(|_| Err(format!("did not answer within {TIME_LIMIT:?}")))
                .map_err(|why| self.error(&why))
        }
        .boxed_local()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::{Provider::*, *};
    use crate::web::scripted::{Site, response};

    const KEY: &str = "a-secret-key";

    /// What a search for two hits gives when the provider answers so, and the request it made.
    async fn search(
        provider: Provider,
        status: u16,
        body: Value,
    ) -> (Result<Vec<Hit>, String>, String) {
        let answer = response(status, "Content-Type: application/json", body.to_string());
        let route = if provider == Brave { "/res/v1/web/search" } else { "/search" };
        let site = Site::serve(vec![(route, answer)]).await;
        let key = Secret::new(KEY).ok().filter(|_| provider == Brave);
        let engine = Search::new(provider, web_url(&site.url("")), key).unwrap();
        let hits = engine.search(" bees &\n wasps", 2).await.map_err(|error| error.0);
        (hits, site.requests().concat())
    }

    fn hit(title: &str, url: &str, snippet: &str) -> Hit {
        Hit { title: title.into(), url: url.into(), snippet: snippet.into() }
    }

    #[actix::test]
    async fn searxng_gives_its_first_distinct_web_pages() {
        let answer = json!({"query": "bees", "unresponsive_engines": [["bing", "timeout"]], "results": [
            {"url": "https://a.example/", "title": "A", "content": "<b>Bees</b> dance", "score": 2.0},
            {"url": "https://a.example/", "title": "A again"},
            {"url": "magnet:?xt=1", "title": "Not a page"},
            {"url": "https://b.example/", "title": "B", "content": null},
            {"url": "https://c.example/", "title": "One too many"},
        ]});
        let (hits, request) = search(Searxng, 200, answer).await;
        let expected =
            [hit("A", "https://a.example/", "Bees dance"), hit("B", "https://b.example/", "")];
        assert_eq!(hits.unwrap(), expected);
        assert!(request.starts_with("GET /search?q=bees+%26+wasps&format=json "), "{request}");
    }

    #[actix::test]
    async fn brave_is_sent_the_key_and_its_markup_is_stripped() {
        let answer = json!({"type": "search", "web": {"type": "search", "results": [
            {"title": "Q&amp;A", "url": "https://a.example/", "description": "<strong>Bees</strong> don&#x27;t"},
        ]}});
        let (hits, request) = search(Brave, 200, answer).await;
        assert_eq!(hits.unwrap(), [hit("Q&A", "https://a.example/", "Bees don't")]);
        assert!(
            request.contains("&count=2 ")
                && request.contains(&format!("x-subscription-token: {KEY}"))
        );
    }

    #[actix::test]
    async fn finding_nothing_is_no_error() {
        assert_eq!(search(Brave, 200, json!({"type": "search"})).await.0, Ok(Vec::new()));
        assert_eq!(search(Searxng, 200, json!({"results": []})).await.0, Ok(Vec::new()));
    }

    #[actix::test]
    async fn a_failure_names_its_cause_and_never_the_key() {
        let brave = |code, detail| json!({"type": "ErrorResponse", "error": {"code": code, "detail": detail}});
        let blocked = json!({"results": [], "unresponsive_engines": [["google", "CAPTCHA"]]});
        for (provider, status, body, cause) in [
            (Searxng, 403, json!("Forbidden"), "add `json` to `search.formats`"),
            (Searxng, 200, blocked, "google (CAPTCHA)"),
            (Searxng, 200, json!("<html>"), "check its `url`"),
            (Brave, 422, brave("SUBSCRIPTION_TOKEN_INVALID", "Invalid"), "check the key"),
            (Brave, 429, brave("RATE_LIMITED", "Slow down"), "rate limit"),
            (Brave, 500, brave("INTERNAL", KEY), "500 Internal Server Error: [key]"),
        ] {
            let error = search(provider, status, body).await.0.unwrap_err();
            assert!(error.contains(cause) && !error.contains(KEY), "{error}");
        }
    }

    #[test]
    fn each_provider_asks_for_what_it_needs_and_finds_its_route() {
        let route = |provider, url, key| {
            Search::new(provider, web_url(url), Secret::new(key).ok()).map(|it| it.url.to_string())
        };
        assert!(route(Searxng, "", "").unwrap_err().contains("`url`"));
        assert!(route(Brave, "", "").unwrap_err().contains("key"));
        assert_eq!(
            route(Brave, "", KEY).unwrap(),
            "https://api.search.brave.com/res/v1/web/search"
        );
        for written in ["http://host/searx", "http://host/searx/", "http://host/searx/search"] {
            assert_eq!(route(Searxng, written, "").unwrap(), "http://host/searx/search");
        }
    }
}
