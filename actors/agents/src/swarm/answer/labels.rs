//! Finds the labels, such as `Final answer:`, with which a reply introduces its answer.

/// Labels that mark the answer as the last word of the reply. Models translate the label that they
/// were asked for into the language of the task.
const FINAL: &str = "final answer|réponse finale|reponse finale|endgültige antwort|finale antwort|\
    endantwort|abschließende antwort|respuesta final|resposta final|risposta finale|\
    eindantwoord|definitief antwoord|slutligt svar|slutgiltigt svar|endeligt svar|endelig svar|\
    lopullinen vastaus|ostateczna odpowiedź|odpowiedź końcowa|konečná odpověď|végső válasz|\
    răspuns final|son cevap|nihai cevap|jawaban akhir|câu trả lời cuối cùng|đáp án cuối cùng|\
    окончательный ответ|итоговый ответ|финальный ответ|остаточна відповідь|τελική απάντηση|\
    الإجابة النهائية|الجواب النهائي|پاسخ نهایی|תשובה סופית|अंतिम उत्तर|คำตอบสุดท้าย|最终答案|最終答案|\
    最終回答|最終的な答え|最終的な回答|최종 답변|최종 답|최종 정답";
const PLAIN: &str = "answer|réponse|reponse|antwort|endergebnis|respuesta|resposta|risposta|antwoord|svar|\
    vastaus|odpowiedź|odpověď|válasz|răspuns|cevap|jawaban|đáp án|ответ|відповідь|απάντηση|الإجابة|\
    الجواب|پاسخ|תשובה|उत्तर|คำตอบ|答案|答え|回答|答|정답|답변|답";
/// Phrases that state the answer in a sentence, with no colon.
const STATEMENTS: &str = "the answer is|final answer is|correct answer is|my answer is|\
    la réponse est|réponse finale est|bonne réponse est|die antwort ist|die antwort lautet|\
    la respuesta es|respuesta correcta es|respuesta final es|a resposta é|la risposta è|\
    het antwoord is|final answer -|final answer —|final answer =|答えは|答案是|答案为|答案為";
/// Words that may stand before a label which gives the answer.
const LEAD_INS: &str = "so thus hence therefore then and my our the here is s wait no actually \
    corrected revised correct best";
const MAX_LEAD_IN_BYTES: usize = 200;

#[derive(Clone, Copy)]
pub(super) struct Label<'a> {
    /// Where the label starts in the reply.
    pub at: usize,
    /// The reply after the label's colon, or after its heading.
    pub rest: &'a str,
    pub is_final: bool,
    /// Whether the label opens a line or a sentence, and so is not merely mentioned.
    pub is_announced: bool,
}

/// Returns `final answer` in each known language, in lower case.
pub(in crate::swarm) fn final_labels() -> impl Iterator<Item = &'static str> {
    FINAL.split('|')
}

/// Returns the text in lower case, with every character at the offset that it had.
pub(in crate::swarm) fn lower_in_place(text: &str) -> String {
    let lower = |letter: char| {
        letter.to_lowercase().next().filter(|lower| lower.len_utf8() == letter.len_utf8())
    };
    text.chars().map(|letter| lower(letter).unwrap_or(letter)).collect()
}

/// Returns the labels that end in a colon or are a heading, last first.
pub(super) fn labels<'a>(reply: &'a str, lower: &str) -> Vec<Label<'a>> {
    let phrases: Vec<_> = [(FINAL, true), (PLAIN, false)]
        .into_iter()
        .flat_map(|(list, is_final)| list.split('|').map(move |phrase| (phrase, is_final)))
        .collect();
    let label = |(end, mark): (usize, &str)| {
        let before = lower[..end].trim_end_matches(['*', '_', ' ', '\r', '\u{a0}', '\u{202f}']);
        let (at, is_final) = phrases.iter().find_map(|(phrase, is_final)| {
            let at = before.strip_suffix(phrase)?.len();
            starts_word(lower, at).then_some((at, *is_final))
        })?;
        let is_heading = mark == "\n";
        if is_heading && line_before(reply, at).contains(char::is_alphabetic) {
            return None;
        }
        let rest = &reply[if is_heading { end } else { end + mark.len() }..];
        Some(Label { at, rest, is_final, is_announced: is_announced(reply, at) })
    };
    lower.rmatch_indices([':', '：', '\n']).filter_map(label).collect()
}

/// Returns the last phrase such as `The answer is`.
pub(super) fn last_statement<'a>(reply: &'a str, lower: &str) -> Option<Label<'a>> {
    let last = |phrase: &str| {
        lower.rmatch_indices(phrase).find_map(|(at, _)| {
            let rest = &reply[at + phrase.len()..];
            let ends_word = !phrase.contains(' ') || rest.starts_with([' ', ':', '\n']);
            let colon = rest.trim_start_matches(['*', '_', ' ']).strip_prefix([':', '：']);
            let rest = colon.unwrap_or(rest);
            (ends_word && starts_word(lower, at)).then_some(Label {
                at,
                rest,
                is_final: false,
                is_announced: false,
            })
        })
    };
    STATEMENTS.split('|').filter_map(last).max_by_key(|label| label.at)
}

/// Scripts from Thai onwards in Unicode's order may be written without spaces between words.
pub(super) fn is_unspaced(letter: char) -> bool {
    letter.is_alphabetic() && letter >= '\u{0e00}' && !('\u{1e00}'..'\u{2200}').contains(&letter)
}

fn starts_word(text: &str, at: usize) -> bool {
    text[at..].starts_with(is_unspaced) || !text[..at].ends_with(char::is_alphabetic)
}

fn is_announced(reply: &str, at: usize) -> bool {
    let lead_in = line_before(reply, at).rsplit(['.', '!', '?', '。', '，']).next();
    lead_in.unwrap_or_default().split(|c: char| !c.is_alphabetic()).all(|word| {
        word.is_empty() || LEAD_INS.split(' ').any(|each| each.eq_ignore_ascii_case(word))
    })
}

/// Returns the line up to `at`, or only the last `MAX_LEAD_IN_BYTES` of a long line.
pub(super) fn line_before(text: &str, at: usize) -> &str {
    let near = &text[text.ceil_char_boundary(at.saturating_sub(MAX_LEAD_IN_BYTES))..at];
    near.rsplit('\n').next().unwrap_or(near)
}
