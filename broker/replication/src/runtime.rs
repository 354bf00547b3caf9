//! tokio as openraft's runtime, but with every message of a channel in a box.
//!
//! tokio's channels allocate room for 32 messages at a time, and keep it. A group has six channels of large messages,
//! which would be a third of an idle replica's memory.

use std::time::Duration;

use futures::{FutureExt, TryFutureExt};
use openraft::{
    AsyncRuntime, OptionalSend,
    async_runtime::{Mpsc, MpscReceiver, MpscSender, MpscWeakSender, SendError, TryRecvError},
    impls::TokioRuntime,
};

type Channels = <TokioRuntime as AsyncRuntime>::Mpsc;

#[derive(Debug)]
pub struct Runtime(TokioRuntime);

/// One end of a channel of boxes.
#[derive(Clone)]
pub struct Boxing<End>(End);

impl Mpsc for Runtime {
    type Sender<T: OptionalSend> = Boxing<<Channels as Mpsc>::Sender<Box<T>>>;
    type Receiver<T: OptionalSend> = Boxing<<Channels as Mpsc>::Receiver<Box<T>>>;
    type WeakSender<T: OptionalSend> = Boxing<<Channels as Mpsc>::WeakSender<Box<T>>>;

    fn channel<T: OptionalSend>(buffer: usize) -> (Self::Sender<T>, Self::Receiver<T>) {
        let (sender, receiver) = Channels::channel(buffer);
        (Boxing(sender), Boxing(receiver))
    }
}

impl<T: OptionalSend, End: MpscSender<Channels, Box<T>>> MpscSender<Runtime, T> for Boxing<End> {
    fn send(&self, message: T) -> impl Future<Output = Result<(), SendError<T>>> + OptionalSend {
        self.0.send(Box::new(message)).map_err(|SendError(message)| SendError(*message))
    }

    fn downgrade(&self) -> <Runtime as Mpsc>::WeakSender<T> {
        Boxing(self.0.downgrade())
    }
}

impl<T, End: MpscReceiver<Box<T>>> MpscReceiver<T> for Boxing<End> {
    fn recv(&mut self) -> impl Future<Output = Option<T>> + OptionalSend {
        self.0.recv().map(|message| message.map(|boxed| *boxed))
    }

    fn try_recv(&mut self) -> Result<T, TryRecvError> {
        self.0.try_recv().map(|boxed| *boxed)
    }
}

impl<T: OptionalSend, End: MpscWeakSender<Channels, Box<T>>> MpscWeakSender<Runtime, T> for Boxing<End> {
    fn upgrade(&self) -> Option<<Runtime as Mpsc>::Sender<T>> {
        self.0.upgrade().map(Boxing)
    }
}

impl AsyncRuntime for Runtime {
    type Mpsc = Self;

    type JoinError = <TokioRuntime as AsyncRuntime>::JoinError;
    type JoinHandle<T: OptionalSend + 'static> = <TokioRuntime as AsyncRuntime>::JoinHandle<T>;
    type Sleep = <TokioRuntime as AsyncRuntime>::Sleep;
    type Instant = <TokioRuntime as AsyncRuntime>::Instant;
    type TimeoutError = <TokioRuntime as AsyncRuntime>::TimeoutError;
    type Timeout<R, T: Future<Output = R> + OptionalSend> = <TokioRuntime as AsyncRuntime>::Timeout<R, T>;
    type ThreadLocalRng = <TokioRuntime as AsyncRuntime>::ThreadLocalRng;
    type Watch = <TokioRuntime as AsyncRuntime>::Watch;
    type Oneshot = <TokioRuntime as AsyncRuntime>::Oneshot;
    type Mutex<T: OptionalSend + 'static> = <TokioRuntime as AsyncRuntime>::Mutex<T>;

    fn spawn<T>(future: T) -> Self::JoinHandle<T::Output>
    where
        T: Future<Output: OptionalSend + 'static> + OptionalSend + 'static,
    {
        TokioRuntime::spawn(future)
    }

    fn sleep(duration: Duration) -> Self::Sleep {
        TokioRuntime::sleep(duration)
    }

    fn sleep_until(deadline: Self::Instant) -> Self::Sleep {
        TokioRuntime::sleep_until(deadline)
    }

    fn timeout<R, F: Future<Output = R> + OptionalSend>(
        duration: Duration,
        future: F,
    ) -> Self::Timeout<R, F> {
        TokioRuntime::timeout(duration, future)
    }

    fn timeout_at<R, F: Future<Output = R> + OptionalSend>(
        deadline: Self::Instant,
        future: F,
    ) -> Self::Timeout<R, F> {
        TokioRuntime::timeout_at(deadline, future)
    }

    fn is_panic(error: &Self::JoinError) -> bool {
        TokioRuntime::is_panic(error)
    }

    fn thread_rng() -> Self::ThreadLocalRng {
        TokioRuntime::thread_rng()
    }

    fn new(threads: usize) -> Self {
        Self(TokioRuntime::new(threads))
    }

    fn block_on<F: Future<Output = T>, T>(&mut self, future: F) -> T {
        self.0.block_on(future)
    }
}
