use std::{cell::RefCell, fs};

use anyhow::Result;

use super::{queue::Model, *};
use crate::download::TOKENIZER;

fn owned(texts: &[&str]) -> Vec<String> {
    texts.iter().map(ToString::to_string).collect()
}

fn cosine(a: &[f32], b: &[f32]) -> f32 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

/// Downloads the model, once for each machine.
#[actix::test]
async fn with_real_model_related_sentences_are_nearer_and_a_batch_equals_singles() {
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
    // The figures are onnxruntime's for the same model before quantisation.
    for (other, expected) in [(1, 0.6583), (2, 0.0201)] {
        let found = cosine(&batch[0], &batch[other]);
        assert!((found - expected).abs() < 2e-2, "{found}");
    }
    assert!(cosine(&batch[4], &batch[5]) > 0.99999, "only 256 tokens are read");
}

#[actix::test]
async fn a_failed_load_names_the_file_and_is_not_retried_at_once() {
    let folder = tempfile::tempdir().unwrap();
    for file in [TOKENIZER, "model.onnx"] {
        fs::write(folder.path().join(file), "{}").unwrap();
    }
    let embedder = BuiltinEmbedder::new(folder.path().to_str().unwrap());
    let ask = || embedder.embed(owned(&["Hello"]), Urgency::Query);
    let (first, second) = tokio::join!(ask(), ask());
    assert!(first.as_ref().unwrap_err().contains("tokenizer.json is damaged"), "{first:?}");
    // Another try would fail in other words.
    fs::remove_file(folder.path().join(TOKENIZER)).unwrap();
    assert_eq!([second, ask().await], [first.clone(), first]);
}

#[actix::test]
async fn a_folder_without_an_onnx_file_is_refused_with_what_to_do() {
    let folder = tempfile::tempdir().unwrap();
    for file in ["config.json", TOKENIZER, "model.safetensors"] {
        fs::write(folder.path().join(file), "{}").unwrap();
    }
    let embedder = BuiltinEmbedder::new(folder.path().to_str().unwrap());
    let error = embedder.embed(owned(&["Hello"]), Urgency::Query).await.unwrap_err();
    assert!(error.contains("onnx/model.onnx") && error.contains("`builtin.embedder`"), "{error}");
}

/// A model that receives another request while it embeds its first text.
struct Scripted {
    read: RefCell<Vec<String>>,
    late: RefCell<Option<(mpsc::Sender<Request>, Request)>>,
}

impl Model for &Scripted {
    fn embed(&self, text: &str) -> Result<Vec<f32>> {
        assert_ne!(text, "poison");
        self.read.borrow_mut().push(text.into());
        if let Some((requests, request)) = self.late.take() {
            requests.send(request).unwrap();
        }
        Ok(vec![text.len() as f32])
    }
}

#[test]
fn a_query_overtakes_the_backlog_which_outlives_a_panic_and_skips_cancelled_requests() {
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

/// A model whose vector is the number of texts that it has embedded.
struct Counting(RefCell<f32>);

impl Model for Counting {
    fn embed(&self, _: &str) -> Result<Vec<f32>> {
        *self.0.borrow_mut() += 1.0;
        Ok(vec![*self.0.borrow()])
    }
}

#[test]
fn a_message_that_was_a_query_is_not_embedded_again_when_it_is_stored() {
    let (requests, inbox) = mpsc::channel();
    let (query, _asked) = Request::new(owned(&["Hello"]), Urgency::Query);
    let (backlog, mut stored) = Request::new(owned(&["Hello", "Hi"]), Urgency::Backlog);
    [query, backlog].into_iter().for_each(|request| requests.send(request).unwrap());
    drop(requests);
    queue::serve(&inbox, || Ok(Counting(RefCell::default())));
    assert_eq!(stored.try_recv().unwrap().unwrap(), [[1.0], [2.0]]);
}
