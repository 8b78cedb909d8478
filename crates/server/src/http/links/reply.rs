//! Puts links into a reply, and takes them out again when the client sends the reply back.
//!
//! The model and the store see only paths. Later turns are matched to this one by its text, so
//! taking the links out gives exactly what the model wrote.

use std::time::Duration;

use actix_web::HttpRequest;
use chrono::Utc;
use ghostswarm_protocol::{Artifact, Content, Message, Owner, Role, RunId};
use ghostswarm_runs::run::MadeFile;
use percent_encoding::percent_decode_str;

use super::{
    link::{Link, PREFIX, Presented, Signer},
    markdown::Retargeter,
};
use crate::{
    http::{caller::Caller, error::ApiError},
    state::State,
};

/// At most this many files that the reply does not link are listed after it.
const MAX_ADDED: usize = 10;
/// This many of the history's newest links can be given again.
const MAX_EARLIER: usize = 100;
/// Models put these before a path, by habit from other products or from the sandbox.
const PATH_PREFIXES: [&str; 7] =
    ["sandbox:", "attachment:", "file://", "/mnt/data", "/workspace", "./", "/"];

pub struct ReplyLinks {
    issuer: Issuer,
    stream: Retargeter,
}

struct Issuer {
    signer: Signer,
    base_url: String,
    lifetime: Duration,
    /// This is set by the first link, so that a stream and its whole reply hold the same URLs.
    expires: Option<i64>,
    /// The links of the conversation's earlier replies, oldest first.
    earlier: Vec<Link>,
}

impl ReplyLinks {
    /// Takes the links out of the earlier replies in `history`, and prepares for the next reply.
    pub async fn begin(
        caller: &Caller,
        state: &State,
        request: &HttpRequest,
        owner: &Owner,
        history: &mut [Message],
    ) -> Result<Self, ApiError> {
        let signer = Signer::new(state.link_secret().await?, owner);
        let mut earlier = Vec::new();
        for message in history.iter_mut().filter(|message| message.role == Role::Assistant) {
            if let Content::Text(text) = &mut message.content
                && text.contains(PREFIX)
            {
                *text = without_links(text, &signer, &mut earlier);
            }
        }
        earlier.drain(..earlier.len().saturating_sub(MAX_EARLIER));
        let settings = &caller.current.settings;
        let base_url = settings.public_url.clone().unwrap_or_else(|| origin_of(request));
        let lifetime = settings.link_lifetime;
        let issuer = Issuer { signer, base_url, lifetime, expires: None, earlier };
        Ok(Self { issuer, stream: Retargeter::default() })
    }

    /// Returns the next part of a streamed reply. `made` gives the run's files so far.
    pub fn push(&mut self, text: &str, run: &RunId, made: impl Fn() -> Vec<MadeFile>) -> String {
        let issuer = &mut self.issuer;
        self.stream.push(text, |target| {
            let link = issuer.resolve(target, run, &made())?;
            Some(issuer.url(link))
        })
    }

    /// Links the whole reply, and lists after it the files that it does not link. Returns the text
    /// with which a stream must end.
    pub fn finish(&mut self, text: &mut String, run: &RunId, made: &[MadeFile]) -> String {
        if made.is_empty() && self.issuer.earlier.is_empty() {
            return self.stream.finish();
        }
        let (issuer, mut whole, mut linked) = (&mut self.issuer, Retargeter::default(), Vec::new());
        *text = whole.push(text, |target| {
            let link = issuer.resolve(target, run, made)?;
            linked.push(link.path.clone());
            Some(issuer.url(link))
        });
        text.push_str(&whole.finish());
        let is_listed = |file: &&MadeFile| {
            let is_hidden = |name: &str| name.starts_with('.') || name == "__pycache__";
            !whole.is_in_fence()
                && !linked.contains(&file.path)
                && !file.path.split('/').any(is_hidden)
        };
        let listed: Vec<_> = made.iter().filter(is_listed).collect();
        let mut added = String::new();
        for file in &listed[listed.len().saturating_sub(MAX_ADDED)..] {
            let link = link_to(file, run);
            let (mark, label) = (link.picture_type().map_or("", |_| "!"), label(&link.path));
            added += &format!("\n\n{mark}[{label}]({})", issuer.url(link));
        }
        text.push_str(&added);
        self.stream.finish() + &added
    }

    /// Returns the link to one of the run's artifacts.
    pub fn of_artifact(
        &mut self,
        artifact: &Artifact,
        run: &RunId,
        made: &[MadeFile],
    ) -> Option<String> {
        let file = made.iter().rfind(|file| file.path == artifact.path)?;
        Some(self.issuer.url(link_to(file, run)))
    }
}

impl Issuer {
    /// Finds the file that a target names. Only files that this conversation made count, so that a
    /// model cannot publish the owner's other files.
    fn resolve(&self, target: &str, run: &RunId, made: &[MadeFile]) -> Option<Link> {
        let bare = target.split(" \"").next()?.trim().trim_matches(['<', '>']);
        let decoded = percent_decode_str(bare).decode_utf8_lossy();
        let path = PATH_PREFIXES
            .iter()
            .fold(&*decoded, |path, prefix| path.strip_prefix(prefix).unwrap_or(path));
        let is_named = |known: &str| known == path || known == bare;
        let new = made.iter().rfind(|file| is_named(&file.path)).map(|file| link_to(file, run));
        let link = new.or_else(|| self.earlier.iter().rfind(|it| is_named(&it.path)).cloned())?;
        Some(Link { written: Some(target.into()), ..link })
    }

    fn url(&mut self, link: Link) -> String {
        let end = Utc::now().timestamp().saturating_add_unsigned(self.lifetime.as_secs() + 1);
        let expires = *self.expires.get_or_insert(end);
        format!("{}{}", self.base_url, self.signer.sign(&Link { expires, ..link }))
    }
}

fn link_to(MadeFile { holder, path }: &MadeFile, run: &RunId) -> Link {
    Link { run: run.clone(), holder: holder.clone(), path: path.clone(), expires: 0, written: None }
}

/// A file's name may hold anything, and must stay text.
fn label(path: &str) -> String {
    let is_plain = |character: char| character.is_alphanumeric() || " ./-_,".contains(character);
    path.chars().map(|character| if is_plain(character) { character } else { '-' }).collect()
}

/// Returns a reply as its model wrote it, and adds the links that it held to `found`.
fn without_links(text: &str, signer: &Signer, found: &mut Vec<Link>) -> String {
    let signed = |url: &str| Presented::of_url(url).filter(|link| signer.has_signed(link));
    let (mut written, mut added) = (text, Vec::new());
    while let Some((before, url)) =
        written.trim_end().strip_suffix(')').and_then(|it| it.rsplit_once("]("))
        && let Some(Presented { link: link @ Link { written: None, .. }, .. }) = signed(url)
    {
        added.push(link);
        written = before.rsplit_once("\n\n").map_or("", |(before, _)| before);
    }
    let mut retargeter = Retargeter::default();
    let restored = retargeter.push(written, |url| {
        let link = signed(url)?.link;
        let target = link.written.clone();
        found.push(link);
        target
    });
    found.extend(added);
    restored + &retargeter.finish()
}

/// The address at which the client reached this server, as far as a proxy reports it.
fn origin_of(request: &HttpRequest) -> String {
    let info = request.connection_info();
    let scheme = if info.scheme() == "https" { "https" } else { "http" };
    let is_plain =
        |character: &char| character.is_ascii_alphanumeric() || ".-_:[]".contains(*character);
    format!("{scheme}://{}", info.host().chars().take_while(is_plain).take(255).collect::<String>())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn links() -> ReplyLinks {
        let issuer = Issuer {
            signer: Signer::new(b"secret", &Owner::new("key", None)),
            base_url: "http://host".into(),
            lifetime: Duration::from_secs(60),
            expires: None,
            earlier: Vec::new(),
        };
        ReplyLinks { issuer, stream: Retargeter::default() }
    }

    #[test]
    fn a_stream_equals_its_whole_reply_and_both_lead_back_to_what_the_model_wrote() {
        let made = ["a b.png", "out/x](y.csv", ".cache/z"];
        let made = made.map(|path| MadeFile { holder: None, path: path.into() });
        for written in [
            "",
            "Done.\n",
            "See ![it](sandbox:/mnt/data/a%20b.png), not [this](secret.txt).",
            "![it](<./a b.png> \"A chart\")",
            "Cut off at [a](a",
        ] {
            let (mut links, run, mut whole) = (links(), RunId::from("run_1"), written.to_owned());
            let mut streamed = links.push(written, &run, || made.to_vec());
            streamed += &links.finish(&mut whole, &run, &made);
            assert_eq!(streamed, whole);
            assert_eq!(whole.matches("](http://host/links/").count(), 2, "{whole}");
            let mut found = Vec::new();
            assert_eq!(without_links(&whole, &links.issuer.signer, &mut found), written);
            assert_eq!(found.len(), 2);
        }
    }
}
