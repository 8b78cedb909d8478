//! The adapters for everything but model APIs: Docker, the web, documents, audio, a speech program,
//! MCP and NATS.

pub mod audio;
pub mod docker;
pub mod documents;
pub mod mcp;
pub mod nats;
pub mod speech_program;
pub mod web;

/// If this process was started to parse a file or a web page, does that work. `main` calls it
/// before all else.
pub fn parse_if_asked() -> Option<std::process::ExitCode> {
    documents::reader::answer_if_asked()
        .or_else(documents::worksheets::answer_if_asked)
        .or_else(web::extract::answer_if_asked)
}

#[cfg(test)]
mod tests {
    /// A test binary that is started as a parser is entered through this test.
    #[test]
    fn only_a_process_that_is_asked_parses() {
        let is_asked = std::env::var_os("GHOSTSWARM_PARSER").is_some();
        assert_eq!(super::parse_if_asked().is_some(), is_asked);
        if is_asked {
            std::process::exit(0);
        }
    }
}
