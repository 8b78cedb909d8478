//! A node's `url`, and what follows from it: the routes, and the API of a known provider.

use ghostswarm_net::web_url;
use ghostswarm_protocol::Api;
use reqwest::Url;
use serde::Deserialize;

/// The routes that a URL may end in, with their API.
const ROUTES: [(&str, Api); 4] = [
    ("/chat/completions", Api::Chat),
    ("/embeddings", Api::Chat),
    ("/responses", Api::Responses),
    ("/messages", Api::Anthropic),
];

/// Hosted providers, with the path of their chat completions API and the API to use by default.
const PROVIDERS: [(&str, &str, Api); 15] = [
    ("api.anthropic.com", "/v1", Api::Anthropic),
    ("generativelanguage.googleapis.com", "/v1beta/openai", Api::Gemini),
    ("api.openai.com", "/v1", Api::Chat),
    ("openrouter.ai", "/api/v1", Api::Chat),
    ("api.groq.com", "/openai/v1", Api::Chat),
    ("api.mistral.ai", "/v1", Api::Chat),
    ("api.deepseek.com", "/v1", Api::Chat),
    ("api.x.ai", "/v1", Api::Chat),
    ("api.cerebras.ai", "/v1", Api::Chat),
    ("api.together.xyz", "/v1", Api::Chat),
    ("api.fireworks.ai", "/inference/v1", Api::Chat),
    ("api.deepinfra.com", "/v1/openai", Api::Chat),
    ("api.moonshot.ai", "/v1", Api::Chat),
    ("api.z.ai", "/api/paas/v4", Api::Chat),
    ("api.perplexity.ai", "", Api::Chat),
];
const AZURE_DOMAINS: [&str; 4] = [
    ".openai.azure.com",
    ".cognitiveservices.azure.com",
    ".services.ai.azure.com",
    ".openai.azure.us",
];
const AZURE_DEPLOYMENTS: &str = "/openai/deployments/";
/// Azure refuses a request to a deployment's own URL that names no version.
const AZURE_VERSION: &str = "2024-10-21";

/// A model server's address, alone or with the root of its API.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub struct BaseUrl {
    url: Url,
    /// The API whose route the URL ended in. The rest of the path is then exactly its root.
    route_of: Option<Api>,
}

impl TryFrom<String> for BaseUrl {
    type Error = &'static str;

    /// Accepts the server's address alone, its versioned root, or one of [`ROUTES`].
    fn try_from(text: String) -> Result<Self, Self::Error> {
        let mut url = web_url(&text).ok_or(
            "a node's URL must start with http:// or https://, like http://127.0.0.1:11434/v1",
        )?;
        let path = url.path().trim_end_matches('/').to_owned();
        let route = ROUTES.iter().find_map(|(route, api)| Some((path.strip_suffix(route)?, *api)));
        url.set_path(route.map_or(&path, |(root, _)| root));
        Ok(Self { url, route_of: route.map(|(_, api)| api) })
    }
}

impl BaseUrl {
    /// Returns the API for a node that names none.
    pub fn usual_api(&self) -> Api {
        let has = |segment| self.path().split('/').any(|each| each == segment);
        match (self.route_of, self.provider()) {
            (Some(api), _) => api,
            _ if self.is_hosted() && has("anthropic") => Api::Anthropic,
            (None, Some((_, api))) if !has("openai") => api,
            _ => Api::Chat,
        }
    }

    /// Returns the URL of a route of `api`, such as `/models`. The route may have a query.
    pub(crate) fn route(&self, api: Api, route: &str) -> Url {
        let (route, query) = route.split_once('?').unwrap_or((route, ""));
        let root = self.root(api, route);
        let mut url = self.with_path(&root, route);
        let own_query = self.url.query().unwrap_or_default().split('&');
        let is_version = |pair: &&str| pair.starts_with("api-version=");
        let mut pairs: Vec<_> = own_query.chain(query.split('&')).collect();
        let default_version = format!("api-version={AZURE_VERSION}");
        if root != self.path() && root.ends_with("/openai/v1") {
            // Azure's `/openai/v1` refuses the dated versions of its other paths.
            pairs.retain(|pair| !is_version(pair));
        } else if self.deployment().is_some() && !pairs.iter().any(is_version) {
            pairs.push(&default_version);
        }
        pairs.retain(|pair| !pair.is_empty());
        url.set_query(Some(pairs.join("&")).filter(|query| !query.is_empty()).as_deref());
        url
    }

    /// Returns the URL of a server-specific route, which lies outside `/v1`.
    pub(crate) fn native(&self, route: &str) -> Url {
        self.with_path(self.path().trim_end_matches("/v1"), route)
    }

    /// Returns the host and port. Unlike the whole URL, they hold no credentials.
    pub fn address(&self) -> String {
        ghostswarm_net::address(&self.url)
    }

    /// Returns the parts of the URL that may be a key.
    pub(crate) fn credentials(&self) -> impl Iterator<Item = &str> {
        ghostswarm_net::credentials(&self.url)
    }

    /// Whether the host is a known provider's, and so is neither llama.cpp nor Ollama.
    pub(crate) fn is_hosted(&self) -> bool {
        self.provider().is_some() || self.is_azure()
    }

    pub(crate) fn is_azure(&self) -> bool {
        AZURE_DOMAINS.iter().any(|domain| self.host().ends_with(domain))
    }

    /// Returns the name of the Azure deployment in the URL, which stands for a model.
    pub(crate) fn deployment(&self) -> Option<&str> {
        self.path().split_once(AZURE_DEPLOYMENTS).map(|(_, name)| name)
    }

    fn root(&self, api: Api, route: &str) -> String {
        let path = self.path();
        let last = path.rsplit('/').next().unwrap_or_default();
        let has_version = last.strip_prefix('v').is_some_and(|it| it.starts_with(char::is_numeric));
        let usual = self.provider().map_or("/v1", |(root, _)| root);
        let is_openai = matches!(api, Api::Chat | Api::Responses);
        match path.split_once(AZURE_DEPLOYMENTS) {
            // A deployment's own URL has neither Responses nor a list of models.
            Some((before, _)) if api == Api::Responses || route == "/models" => {
                format!("{before}/openai/v1")
            }
            _ if self.route_of.is_some() => path.to_owned(),
            _ if is_openai && self.is_azure() && matches!(path, "" | "/openai") => {
                "/openai/v1".to_owned()
            }
            _ if is_openai && usual.starts_with(path) => usual.to_owned(),
            _ if is_openai || has_version => path.to_owned(),
            _ if api == Api::Gemini => format!("{path}/v1beta"),
            _ if path.is_empty() && self.is_azure() => "/anthropic/v1".to_owned(),
            _ if path.is_empty() && usual == "/api/v1" => usual.to_owned(),
            _ => format!("{path}/v1"),
        }
    }

    fn provider(&self) -> Option<(&'static str, Api)> {
        let known = PROVIDERS.iter().find(|(host, ..)| *host == self.host());
        known.map(|(_, root, api)| (*root, *api))
    }

    fn host(&self) -> &str {
        self.url.host_str().unwrap_or_default()
    }

    fn path(&self) -> &str {
        self.url.path().trim_end_matches('/')
    }

    fn with_path(&self, root: &str, route: &str) -> Url {
        let mut url = self.url.clone();
        url.set_path(&format!("{root}{route}"));
        url
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn url(text: &str) -> BaseUrl {
        BaseUrl::try_from(text.to_owned()).unwrap()
    }

    #[test]
    fn every_way_of_writing_a_url_gives_the_apis_routes() {
        let azure = "https://a.openai.azure.com";
        let deployment = "https://h/openai/deployments/d";
        for (api, written, expected) in [
            (Api::Chat, "http://h:1", "http://h:1/v1/x"),
            (Api::Chat, "http://h:1/v1/", "http://h:1/v1/x"),
            (Api::Chat, "http://h/v1/chat/completions", "http://h/v1/x"),
            (Api::Chat, "http://h/chat/completions", "http://h/x"),
            (Api::Chat, "http://h/openai/y?api-version=1", "http://h/openai/y/x?api-version=1"),
            (Api::Chat, "https://openrouter.ai", "https://openrouter.ai/api/v1/x"),
            (Api::Chat, "https://api.groq.com/openai", "https://api.groq.com/openai/v1/x"),
            (Api::Chat, azure, "https://a.openai.azure.com/openai/v1/x"),
            (Api::Chat, deployment, "https://h/openai/deployments/d/x?api-version=2024-10-21"),
            (
                Api::Responses,
                "https://h/openai/deployments/d?api-version=1",
                "https://h/openai/v1/x",
            ),
            (Api::Anthropic, "http://h", "http://h/v1/x"),
            (Api::Anthropic, "http://h/v1", "http://h/v1/x"),
            (Api::Anthropic, "http://h/anthropic", "http://h/anthropic/v1/x"),
            (Api::Gemini, "http://h", "http://h/v1beta/x"),
            (Api::Gemini, "http://h/v1", "http://h/v1/x"),
        ] {
            assert_eq!(url(written).route(api, "/x").as_str(), expected, "{written}");
        }
        let with_queries = url("http://h?key=k").route(Api::Gemini, "/x?alt=sse");
        assert_eq!(with_queries.as_str(), "http://h/v1beta/x?key=k&alt=sse");
        assert!(BaseUrl::try_from("localhost:11434".to_owned()).is_err());
    }

    #[test]
    fn the_api_follows_from_a_known_host_or_a_route() {
        for (written, api) in [
            ("https://api.anthropic.com", Api::Anthropic),
            ("https://api.anthropic.com/v1/chat/completions", Api::Chat),
            ("https://api.deepseek.com/anthropic", Api::Anthropic),
            ("https://generativelanguage.googleapis.com/v1beta", Api::Gemini),
            ("https://generativelanguage.googleapis.com/v1beta/openai/", Api::Chat),
            ("http://h/v1/responses", Api::Responses),
            ("http://h/anthropic/v1", Api::Chat),
        ] {
            assert_eq!(url(written).usual_api(), api, "{written}");
        }
    }
}
