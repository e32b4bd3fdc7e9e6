//! Serves many live streams from a few threads, on one copy of the weights.
//!
//! Each worker owns a [`Stream`](wgpu_rnn::Stream) with a row for each of its seats. It runs the
//! chunks that have arrived as one batch, in which an idle seat has length zero and keeps its
//! state. Channels stand in for the network.
//!
//! ```text
//! cargo run --release --example server -- [BACKEND]
//! ```

use std::sync::mpsc::{Receiver, Sender, channel};
use std::thread;

use wgpu_rnn::ndarray::{Array2, Array3, Axis, s};
use wgpu_rnn::{Activation, Backend, Input, Model, Result, Runner};

const WORKERS: usize = 4;
const SEATS: usize = 16;
const CALLS_PER_SEAT: usize = 3;
const FEATURES: usize = 24;
const LONGEST_CHUNK: usize = 8;

/// The next steps of one client, who waits for the reply before it sends more.
struct Request {
    seat: usize,
    /// A new client takes the seat, and must not see the state of the one before.
    is_first: bool,
    /// `[time, FEATURES]`
    chunk: Array2<f32>,
    reply: Sender<Array2<f32>>,
}

/// Answers requests until every client has gone, and gives the number of batches that took.
fn serve(runner: &Runner, requests: Receiver<Request>) -> Result<usize> {
    let mut stream = runner.stream(SEATS)?;
    let mut input = Array3::zeros((SEATS, LONGEST_CHUNK, FEATURES));
    let mut output = Array3::zeros((SEATS, LONGEST_CHUNK, runner.model().outputs()));
    let mut batches = 0;
    while let Ok(first) = requests.recv() {
        let waiting: Vec<Request> = std::iter::once(first).chain(requests.try_iter()).collect();
        let mut lengths = [0; SEATS];
        for Request { seat, is_first, chunk, .. } in &waiting {
            if *is_first {
                stream.reset_rows(&[*seat])?;
            }
            lengths[*seat] = chunk.nrows();
            input.slice_mut(s![*seat, ..chunk.nrows(), ..]).assign(chunk);
        }
        stream.run_into(Input::features(input.view()).lengths(&lengths), output.view_mut())?;
        for Request { seat, reply, .. } in waiting {
            // A client that has hung up is no fault of the server's.
            reply.send(output.slice(s![seat, ..lengths[seat], ..]).to_owned()).ok();
        }
        batches += 1;
    }
    Ok(batches)
}

/// Sends a signal in chunks, and checks the replies against a run of that signal alone.
fn call(client: usize, seat: usize, worker: &Sender<Request>, runner: &Runner) -> Result<usize> {
    let wave = |(step, feature): (usize, usize)| ((client + step * feature) as f32 * 0.1).sin();
    let signal = Array2::from_shape_fn((20 + client % 30, FEATURES), wave);
    let mut answers: Vec<f32> = Vec::new();
    let chunks = signal.axis_chunks_iter(Axis(0), 1 + client % LONGEST_CHUNK);
    let requests = chunks.len();
    for (index, chunk) in chunks.enumerate() {
        let (reply, answer) = channel();
        let request = Request { seat, is_first: index == 0, chunk: chunk.to_owned(), reply };
        worker.send(request).expect("the worker has stopped");
        answers.extend(answer.recv().expect("the worker has stopped"));
    }
    let alone = runner.run(signal.view().insert_axis(Axis(0)))?;
    assert_eq!(answers.len(), alone.len());
    assert!(alone.iter().zip(answers).all(|(alone, served)| (alone - served).abs() < 1e-5));
    Ok(requests)
}

fn main() -> Result<()> {
    let backend = std::env::args().nth(1).map_or(Ok(Backend::Auto), |name| name.parse())?;
    let model = Model::builder(FEATURES).gru(64).dense(4, Activation::Softmax).build(0)?;
    let runner = &Runner::new(&model, backend)?;
    thread::scope(|scope| {
        let (mut workers, mut seats) = (Vec::new(), Vec::new());
        for worker in 0..WORKERS {
            let (sender, requests) = channel();
            workers.push(scope.spawn(move || serve(runner, requests)));
            for seat in 0..SEATS {
                let (sender, first) = (sender.clone(), (worker * SEATS + seat) * CALLS_PER_SEAT);
                let clients = first..first + CALLS_PER_SEAT;
                seats.push(scope.spawn(move || {
                    clients.map(|client| call(client, seat, &sender, runner)).sum::<Result<usize>>()
                }));
            }
        }
        let total = |threads: Vec<thread::ScopedJoinHandle<Result<usize>>>| -> Result<usize> {
            threads.into_iter().map(|thread| thread.join().expect("a thread panicked")).sum()
        };
        let (batches, requests) = (total(workers)?, total(seats)?);
        let clients = WORKERS * SEATS * CALLS_PER_SEAT;
        println!("{WORKERS} workers on the {} backend served {clients} streams", runner.backend());
        println!("{requests} chunks ran in {batches} batches, and each stream matches a run alone");
        Ok(())
    })
}
