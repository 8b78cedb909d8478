//! Reads a mail message, or a mailbox of them, with the files that are attached.

use ghostswarm_protocol::{ports::InputFile, text};
use mail_parser::{
    Addr, Address, Encoding, Message, MessageParser, MessagePart, MimeHeaders, PartType,
    decoders::{base64::base64_decode, quoted_printable::quoted_printable_decode},
    mailbox::mbox::MessageIterator,
};

use super::{
    error::ReadError,
    normalize::{one_line, without_controls},
    parsed::{Body, ParseFile, Parsed, Part},
    sections,
};

pub fn parse(file: &InputFile, parse_file: ParseFile<'_>) -> Result<Parsed, ReadError> {
    let bytes = file.bytes.strip_prefix(b"\xef\xbb\xbf").unwrap_or(&file.bytes);
    let encoding = file.encoding.as_deref();
    if !bytes.starts_with(b"From ") {
        return parse_message(bytes, encoding, parse_file);
    }
    let mut mailbox = Parsed::default();
    for (number, message) in (1..).zip(MessageIterator::new(bytes)) {
        let message = message.map_err(|_| ReadError::Damaged)?;
        let parsed = parse_message(message.contents(), encoding, parse_file);
        mailbox.add(&format!("message {number}"), parsed);
    }
    if mailbox.parts.is_empty() { Err(ReadError::Damaged) } else { Ok(mailbox) }
}

fn parse_message(
    bytes: &[u8],
    encoding: Option<&str>,
    parse_file: ParseFile<'_>,
) -> Result<Parsed, ReadError> {
    let message = MessageParser::default().parse(bytes).ok_or(ReadError::Damaged)?;
    let mut text = headers(&message);
    let mut parsed = Parsed::default();
    if text.contains(char::REPLACEMENT_CHARACTER) {
        parsed.missing.push("a header has characters in an undeclared encoding".into());
    }
    for part in message.text_bodies().filter(|part| part.is_text()) {
        if part.is_encoding_problem {
            parsed.missing.push("the message's body is damaged".into());
        }
        let body = body_text(&message, part, encoding)?;
        if part.is_text_html() {
            let sections = sections::of(&body).unwrap_or_default();
            text.extend(sections.iter().flat_map(|section| ["\n\n", section.text.as_str()]));
        } else {
            text.extend(["\n\n", body.trim()]);
        }
    }
    let text = without_controls(text.trim().into());
    if !text.is_empty() {
        parsed.parts.push(Part { place: None, body: Body::Text(text) });
    }
    for (number, part) in (1..).zip(message.attachments()) {
        let name = part.attachment_name().map_or_else(|| format!("{number}"), one_line);
        let place = format!("attachment {name}");
        let file = attached_file(&message, part, name, encoding);
        parsed.add(&place, file.and_then(|file| parse_file(&file)));
    }
    parsed.title = message.subject().unwrap_or_default().into();
    if parsed.parts.is_empty() { Err(ReadError::NoText) } else { Ok(parsed) }
}

fn headers(message: &Message<'_>) -> String {
    let person = |person: &Addr<'_>| match (person.name(), person.address()) {
        (Some(name), Some(address)) => format!("{name} <{address}>"),
        (name, address) => name.or(address).unwrap_or_default().into(),
    };
    let people = |list: &Address<'_>| list.iter().map(person).collect::<Vec<_>>().join(", ");
    let headers = [
        ("From", message.from().map(people)),
        ("To", message.to().map(people)),
        ("Cc", message.cc().map(people)),
        ("Date", message.date().map(|date| date.to_rfc3339())),
        ("Subject", message.subject().map(Into::into)),
    ];
    let lines = headers.into_iter().filter_map(|(name, value)| Some(format!("{name}: {}", value?)));
    lines.collect::<Vec<_>>().join("\n")
}

/// Returns a body's text. Where the mail declares no charset, or a wrong one, the parser replaces
/// the bytes that it cannot decode, so such a body is decoded again in the encoding that was named.
fn body_text(
    message: &Message<'_>,
    part: &MessagePart<'_>,
    encoding: Option<&str>,
) -> Result<String, ReadError> {
    let text = part.text_contents().unwrap_or_default();
    if !text.contains(char::REPLACEMENT_CHARACTER) {
        return Ok(text.into());
    }
    let range = part.offset_body as usize..part.offset_end as usize;
    let bytes = message.raw_message.get(range).and_then(|raw| match part.encoding {
        Encoding::None => Some(raw.to_vec()),
        Encoding::QuotedPrintable => quoted_printable_decode(raw),
        Encoding::Base64 => base64_decode(raw),
    });
    Ok(text::decode(&bytes.ok_or(ReadError::Damaged)?, encoding)?)
}

fn attached_file(
    message: &Message<'_>,
    part: &MessagePart<'_>,
    name: String,
    encoding: Option<&str>,
) -> Result<InputFile, ReadError> {
    let content_type = part.content_type().and_then(|kind| kind.subtype()).unwrap_or_default();
    let (encoding, bytes) = match part.body {
        // This text is decoded already, whatever charset its own markup declares.
        PartType::Text(_) | PartType::Html(_) => {
            (Some("utf-8"), body_text(message, part, encoding)?.into_bytes())
        }
        _ => (encoding, part.contents().to_vec()),
    };
    Ok(InputFile {
        name,
        content_type: content_type.into(),
        encoding: encoding.map(Into::into),
        bytes,
    })
}
