use std::{cell::RefCell, fs};

use anyhow::Result;

use super::{queue::Model, *};
use crate::download::{CONFIG, TOKENIZER, WEIGHTS};

fn owned(texts: &[&str]) -> Vec<String> {
    texts.iter().map(ToString::to_string).collect()
}

fn cosine(a: &[f32], b: &[f32]) -> f32 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

/// Downloads the model, once for each machine.
#[actix::test]
async fn related_sentences_are_nearer_and_a_batch_equals_singles() {
    let embedder = BuiltinEmbedder::new(DEFAULT_EMBEDDER);
    assert!(embedder.requests.get().is_none());
    let long = "Bees dance. ".repeat(90);
    let longer = format!("{long}{}", "Taxes rise. ".repeat(9000));
    let texts = [
        "My dog is called Rex.",
        "What is the name of my pet?",
        "Interest rates rose.",
        "",
        &long,
        &longer,
    ];
    let batch = embedder.embed(owned(&texts), Urgency::Backlog).await.unwrap();
    for (text, vector) in texts.iter().zip(&batch).take(4) {
        let single = embedder.embed(owned(&[text]), Urgency::Query).await.unwrap();
        assert!((cosine(&single[0], vector) - 1.0).abs() < 1e-5, "{text}");
    }
    // The figures are onnxruntime's for the same model, with its weights unrounded.
    for (other, expected) in [(1, 0.6583), (2, 0.0201)] {
        let found = cosine(&batch[0], &batch[other]);
        assert!((found - expected).abs() < 5e-3, "{found}");
    }
    assert!(cosine(&batch[4], &batch[5]) > 0.99999, "only 256 tokens are read");
}

#[actix::test]
async fn a_failed_load_names_the_file_and_is_not_retried_at_once() {
    let folder = tempfile::tempdir().unwrap();
    for file in [CONFIG, TOKENIZER, WEIGHTS] {
        fs::write(folder.path().join(file), "{}").unwrap();
    }
    let embedder = BuiltinEmbedder::new(folder.path().to_str().unwrap());
    let ask = || embedder.embed(owned(&["Hello"]), Urgency::Query);
    let (first, second) = tokio::join!(ask(), ask());
    assert!(first.as_ref().unwrap_err().contains("config.json is damaged"), "{first:?}");
    // Another try would fail in other words.
    fs::remove_file(folder.path().join(CONFIG)).unwrap();
    assert_eq!([second, ask().await], [first.clone(), first]);
}

/// Each text fills a batch. While it reads the first, another request arrives.
struct Scripted {
    read: RefCell<Vec<String>>,
    late: RefCell<Option<(mpsc::Sender<Request>, Request)>>,
}

impl Model for &Scripted {
    fn tokens(&self, text: &str) -> Result<Vec<u32>> {
        assert_ne!(text, "poison");
        self.read.borrow_mut().push(text.into());
        if let Some((requests, request)) = self.late.take() {
            requests.send(request).unwrap();
        }
        Ok(vec![text.len() as u32; 256])
    }

    fn vectors(&self, texts: &[Vec<u32>]) -> Result<Vec<Vec<f32>>> {
        Ok(texts.iter().map(|tokens| vec![tokens[0] as f32]).collect())
    }
}

#[test]
fn a_query_overtakes_the_backlog_which_outlives_a_panic_and_skips_the_gone() {
    let (requests, inbox) = mpsc::channel();
    let ask = |texts: &[&str]| {
        let (request, answer) = Request::new(owned(texts), Urgency::Backlog);
        requests.send(request).unwrap();
        answer
    };
    let (long, _, poisoned, empty, last) =
        (ask(&["a", "bb"]), drop(ask(&["gone"])), ask(&["poison"]), ask(&[]), ask(&["last"]));
    let (query, answer) = Request::new(owned(&["query"]), Urgency::Query);
    let model = Scripted { read: RefCell::default(), late: Some((requests, query)).into() };
    queue::serve(&inbox, || Ok(&model));

    assert_eq!(model.read.take(), ["a", "query", "bb", "last"]);
    let answers = [long, answer, poisoned, empty, last].map(|it| it.blocking_recv().unwrap());
    let panicked = Err("the built-in embedder failed: it panicked".into());
    let vectors = |lengths: &[f32]| Ok(lengths.iter().map(|length| vec![*length]).collect());
    assert_eq!(
        answers,
        [vectors(&[1.0, 2.0]), vectors(&[5.0]), panicked, vectors(&[]), vectors(&[4.0])]
    );
}
