//! The providers that `--model PROVIDER/MODEL` can name, with their usual URLs and variables.

use ghostswarm_protocol::{Api, excerpt};
use ghostswarm_providers::BaseUrl;

use super::nodes::NodeTable;

struct Provider {
    name: &'static str,
    api: Api,
    /// The usual URL, which is empty if each user has their own.
    url: &'static str,
    /// The start of the variables `…_API_KEY` and `…_BASE_URL`.
    prefix: &'static str,
    /// The variables that the provider's own tools read, where they differ from those two.
    other_key: Option<&'static str>,
    other_url: Option<&'static str>,
    /// Whether the provider's current chat models all read images.
    vision: bool,
}

const fn chat(name: &'static str, prefix: &'static str, url: &'static str) -> Provider {
    Provider { name, api: Api::Chat, url, prefix, other_key: None, other_url: None, vision: false }
}

const OLLAMA_HOST: &str = "OLLAMA_HOST";
const PROVIDERS: &[Provider] = &[
    Provider { vision: true, ..chat("openai", "OPENAI", "https://api.openai.com/v1") },
    Provider {
        api: Api::Anthropic,
        vision: true,
        ..chat("anthropic", "ANTHROPIC", "https://api.anthropic.com")
    },
    Provider {
        api: Api::Gemini,
        other_key: Some("GOOGLE_API_KEY"),
        other_url: Some("GOOGLE_GEMINI_BASE_URL"),
        vision: true,
        ..chat("gemini", "GEMINI", "https://generativelanguage.googleapis.com")
    },
    Provider { other_url: Some("AZURE_OPENAI_ENDPOINT"), ..chat("azure", "AZURE_OPENAI", "") },
    chat("openrouter", "OPENROUTER", "https://openrouter.ai/api/v1"),
    chat("groq", "GROQ", "https://api.groq.com/openai/v1"),
    chat("mistral", "MISTRAL", "https://api.mistral.ai/v1"),
    chat("deepseek", "DEEPSEEK", "https://api.deepseek.com/v1"),
    chat("xai", "XAI", "https://api.x.ai/v1"),
    chat("together", "TOGETHER", "https://api.together.xyz/v1"),
    chat("fireworks", "FIREWORKS", "https://api.fireworks.ai/inference/v1"),
    chat("cerebras", "CEREBRAS", "https://api.cerebras.ai/v1"),
    Provider { other_url: Some(OLLAMA_HOST), ..chat("ollama", "OLLAMA", "http://127.0.0.1:11434") },
    chat("llamacpp", "LLAMACPP", "http://127.0.0.1:8080"),
    chat("lmstudio", "LMSTUDIO", "http://127.0.0.1:1234"),
    chat("vllm", "VLLM", "http://127.0.0.1:8000"),
];

/// Returns the node for `PROVIDER/MODEL`. `variable` reads an environment variable that is not
/// empty.
pub(super) fn node(
    provider_and_model: &str,
    variable: impl Fn(&str) -> Option<String>,
) -> Result<NodeTable, String> {
    let (name, model) = provider_and_model.split_once('/').unwrap_or_default();
    let provider = PROVIDERS.iter().find(|provider| provider.name.eq_ignore_ascii_case(name));
    let provider = provider.filter(|_| !model.is_empty()).ok_or_else(|| {
        let names: Vec<_> = PROVIDERS.iter().map(|provider| provider.name).collect();
        format!(
            "--model {}: write PROVIDER/MODEL, or give the model's server with --upstream-url. The providers are: {}",
            excerpt(provider_and_model, 100),
            names.join(", ")
        )
    })?;
    let Provider { name, prefix, .. } = provider;
    let first_set = |usual: &str, other: Option<&str>| {
        let mut names = [usual].into_iter().chain(other);
        names.find_map(|name| Some((name.to_owned(), variable(name)?)))
    };
    let (key_variable, url_variable) = (format!("{prefix}_API_KEY"), format!("{prefix}_BASE_URL"));
    let key_env = first_set(&key_variable, provider.other_key).map(|(name, _)| name);
    let url = match first_set(&url_variable, provider.other_url) {
        Some((name, host)) if name == OLLAMA_HOST => parse_url(&name, ollama_url(&host))?,
        Some((name, url)) => parse_url(&name, url)?,
        None if provider.url.is_empty() => {
            let variable = provider.other_url.unwrap_or(&url_variable);
            return Err(format!("--model {name}/… needs the server's URL in {variable}"));
        }
        // A server of the user's own, or a gateway, may need no key.
        None if key_env.is_none() && provider.url.starts_with("https:") => {
            return Err(format!("--model {name}/… needs an API key in {key_variable}"));
        }
        None => parse_url(name, provider.url.into())?,
    };
    Ok(NodeTable {
        name: Some((*name).into()),
        url: Some(url),
        api: Some(provider.api),
        model: Some(model.into()),
        key_env,
        key_header: (*name == "azure").then(|| "api-key".into()),
        vision: provider.vision,
        ..NodeTable::default()
    })
}

fn parse_url(source: &str, url: String) -> Result<BaseUrl, String> {
    BaseUrl::try_from(url).map_err(|why| format!("{source}: {why}"))
}

/// Ollama's variable may lack the scheme, the host or the port, and may be the address on which its
/// server listens.
fn ollama_url(value: &str) -> String {
    let value = value.trim().trim_end_matches('/').replace("0.0.0.0", "127.0.0.1");
    let has_port = value.rsplit_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_ok());
    match value {
        _ if value.contains("://") => value,
        _ if value.starts_with(':') => format!("http://127.0.0.1{value}"),
        _ if has_port => format!("http://{value}"),
        _ => format!("http://{value}:11434"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with(flag: &str, variables: &[(&str, &str)]) -> Result<NodeTable, String> {
        node(flag, |name| variables.iter().find(|it| it.0 == name).map(|it| it.1.into()))
    }

    #[test]
    fn a_provider_gives_its_url_and_the_variable_of_its_key() {
        for (flag, variables, address, key_env) in [
            ("openrouter/qwen/q", ("OPENROUTER_API_KEY", "k"), "openrouter.ai", true),
            ("Gemini/g", ("GOOGLE_API_KEY", "k"), "generativelanguage.googleapis.com", true),
            ("openai/m", ("OPENAI_BASE_URL", "http://gateway/v1"), "gateway", false),
            ("ollama/m", ("OPENAI_API_KEY", "k"), "127.0.0.1:11434", false),
            ("ollama/m", (OLLAMA_HOST, "0.0.0.0"), "127.0.0.1:11434", false),
            ("ollama/m", (OLLAMA_HOST, ":99"), "127.0.0.1:99", false),
            ("ollama/m", (OLLAMA_HOST, "box:99"), "box:99", false),
        ] {
            let table = with(flag, &[variables]).unwrap();
            assert_eq!(table.url.unwrap().address(), address);
            assert_eq!(table.key_env.as_deref(), key_env.then_some(variables.0));
            assert_eq!(table.model.as_deref(), flag.split_once('/').map(|(_, model)| model));
        }
    }

    #[test]
    fn what_is_missing_is_named() {
        for (flag, expected) in [
            ("anthropic/c", "ANTHROPIC_API_KEY"),
            ("azure/d", "AZURE_OPENAI_ENDPOINT"),
            ("gpt-5", "PROVIDER/MODEL"),
            ("openai/", "PROVIDER/MODEL"),
            ("meta-llama/l", "--upstream-url"),
        ] {
            assert!(with(flag, &[]).unwrap_err().contains(expected), "{flag}");
        }
    }
}
