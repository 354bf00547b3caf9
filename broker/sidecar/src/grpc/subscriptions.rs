//! `millrace.v1.Subscriptions`.

use std::time::Duration;

use futures::{FutureExt, StreamExt};
use millrace_api::{
    Error, Right, Time, limits,
    proto::v1::{
        ChooseFailuresRequest, ChooseFailuresResponse, ConsumeRequest, DescribeSubscriptionRequest,
        Explanation, FailedMessage, FailureSummary, LeasedMessage, ListFailuresRequest, ListFailuresResponse,
        ListGroupsResponse, ListRequest, ListSubscriptionsResponse, ListTenantsRequest, ReceiveRequest,
        ReceiveResponse, SeekPreview, SeekRequest, SeekResponse, SettleRequest, SettleResponse,
        SubscriptionStatus, SummarizeFailuresRequest, TenantPage, TenantRequest, TenantResponse, WhyRequest,
        subscriptions_server::Subscriptions,
    },
};
use millrace_client::{
    Failure, Failures, Leased, ListOptions, ReceiveOptions, Selection, Subscription, Verdict,
};
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Request, Response, Status, Streaming};

use super::Service;
use crate::{
    failures, receive, seek,
    session::{Permitted, Session},
    tenants, why,
};

const WAIT_PER_CALL: Duration = Duration::from_secs(1);

type Answer<T> = Result<Response<T>, Status>;
type Deliveries = mpsc::Sender<Result<ReceiveResponse, Status>>;

#[tonic::async_trait]
impl Subscriptions for Service {
    type ConsumeStream = ReceiverStream<Result<ReceiveResponse, Status>>;

    async fn receive(&self, request: Request<ReceiveRequest>) -> Answer<ReceiveResponse> {
        let (session, request) = self.open(request)?;
        let subscription =
            session.subscription(&request.namespace, &request.subscription, Right::Consume).await?;

        let mut options = ReceiveOptions::default();
        options.group = request.group;
        (options.max, options.wait, options.member) =
            (request.max.max(1), Duration::from_millis(request.wait_ms), request.member);
        Ok(response(receive::receive(&subscription, &options).await?).into())
    }

    async fn consume(&self, request: Request<Streaming<ConsumeRequest>>) -> Answer<Self::ConsumeStream> {
        let (session, requests) = self.open(request)?;
        let (deliveries, stream) = mpsc::channel(1);
        // The first request is awaited behind the answer: some clients send none before they have that.
        tokio::spawn(async move {
            if let Err(status) = Self::stream(session, requests, &deliveries).await {
                let _ = deliveries.send(Err(status)).await;
            }
        });
        Ok(Response::new(ReceiverStream::new(stream)))
    }

    async fn ack(&self, request: Request<SettleRequest>) -> Answer<SettleResponse> {
        self.settle(request, |_, _| Some(Verdict::Ack)).await
    }

    async fn nack(&self, request: Request<SettleRequest>) -> Answer<SettleResponse> {
        self.settle(request, |delay, reason| Some(Verdict::Nack { delay, reason })).await
    }

    async fn release(&self, request: Request<SettleRequest>) -> Answer<SettleResponse> {
        self.settle(request, |delay, _| Some(Verdict::Release { delay: delay.unwrap_or_default() })).await
    }

    async fn reject(&self, request: Request<SettleRequest>) -> Answer<SettleResponse> {
        self.settle(request, |_, reason| Some(Verdict::Reject { reason })).await
    }

    async fn extend(&self, request: Request<SettleRequest>) -> Answer<SettleResponse> {
        self.settle(request, |_, _| None).await
    }

    async fn describe(&self, request: Request<DescribeSubscriptionRequest>) -> Answer<SubscriptionStatus> {
        let (session, request) = self.open(request)?;
        Ok(session
            .subscription(&request.namespace, &request.subscription, Right::DescribeSubscription)
            .await?
            .status()
            .await?
            .into())
    }

    async fn seek(&self, request: Request<SeekRequest>) -> Answer<SeekResponse> {
        let (session, request) = self.open(request)?;
        let to = seek::position(request.to.as_deref(), request.partition, request.offset)?;
        let subscription =
            session.subscription(&request.namespace, &request.subscription, Right::Operate).await?;
        Ok(SeekResponse { warning: seek::seek(&subscription, &to).await? }.into())
    }

    async fn list_dead_letters(&self, request: Request<ListFailuresRequest>) -> Answer<ListFailuresResponse> {
        let (subscription, options) = self.listing(request).await?;
        Ok(page(subscription.dead_letters(&options).await?).into())
    }

    async fn list_failing(&self, request: Request<ListFailuresRequest>) -> Answer<ListFailuresResponse> {
        let (subscription, options) = self.listing(request).await?;
        Ok(page(subscription.failing(&options).await?).into())
    }

    async fn redrive(&self, request: Request<ChooseFailuresRequest>) -> Answer<ChooseFailuresResponse> {
        let (subscription, selection) = self.choice(request).await?;
        Ok(ChooseFailuresResponse { count: subscription.redrive(&selection).await? }.into())
    }

    async fn purge(&self, request: Request<ChooseFailuresRequest>) -> Answer<ChooseFailuresResponse> {
        let (subscription, selection) = self.choice(request).await?;
        Ok(ChooseFailuresResponse { count: subscription.purge(&selection).await? }.into())
    }

    async fn dead_letter(&self, request: Request<ChooseFailuresRequest>) -> Answer<ChooseFailuresResponse> {
        let (subscription, selection) = self.choice(request).await?;
        Ok(ChooseFailuresResponse { count: subscription.dead_letter(&selection).await? }.into())
    }

    async fn summarize_dead_letters(
        &self,
        request: Request<SummarizeFailuresRequest>,
    ) -> Answer<FailureSummary> {
        let (session, SummarizeFailuresRequest { namespace, subscription, matching }) = self.open(request)?;
        let subscription = session.subscription(&namespace, &subscription, Right::Operate).await?;
        Ok(subscription.summarize_dead_letters(&matching.unwrap_or_default()).await?.into())
    }

    async fn summarize_failing(&self, request: Request<SummarizeFailuresRequest>) -> Answer<FailureSummary> {
        let (session, SummarizeFailuresRequest { namespace, subscription, matching }) = self.open(request)?;
        let subscription = session.subscription(&namespace, &subscription, Right::Operate).await?;
        Ok(subscription.summarize_failing(&matching.unwrap_or_default()).await?.into())
    }

    async fn preview_seek(&self, request: Request<SeekRequest>) -> Answer<SeekPreview> {
        let (session, SeekRequest { namespace, subscription, to, partition, offset }) = self.open(request)?;
        let subscription = session.subscription(&namespace, &subscription, Right::Operate).await?;
        Ok(subscription.preview_seek(&seek::position(to.as_deref(), partition, offset)?).await?.into())
    }

    async fn why(&self, request: Request<WhyRequest>) -> Answer<Explanation> {
        let (session, request) = self.open(request)?;
        let subscription =
            session.subscription(&request.namespace, &request.subscription, Right::Operate).await?;
        Ok(subscription.why(&why::question(request)?).await?.into())
    }

    async fn list_tenants(&self, request: Request<ListTenantsRequest>) -> Answer<TenantPage> {
        let (session, ListTenantsRequest { namespace, subscription, limit, cursor, tenant }) =
            self.open(request)?;
        let subscription =
            session.subscription(&namespace, &subscription, Right::DescribeSubscription).await?;
        Ok(subscription
            .tenants(&tenants::list_options((limit > 0).then_some(limit), &cursor, tenant)?)
            .await?
            .into())
    }

    async fn pause_tenant(&self, request: Request<TenantRequest>) -> Answer<TenantResponse> {
        let (subscription, tenant) = self.tenant(request).await?;
        Ok(TenantResponse { count: subscription.pause_tenant(&tenant).await? }.into())
    }

    async fn resume_tenant(&self, request: Request<TenantRequest>) -> Answer<TenantResponse> {
        let (subscription, tenant) = self.tenant(request).await?;
        Ok(TenantResponse { count: subscription.resume_tenant(&tenant).await? }.into())
    }

    async fn skip_tenant(&self, request: Request<TenantRequest>) -> Answer<TenantResponse> {
        let (subscription, tenant) = self.tenant(request).await?;
        Ok(TenantResponse { count: subscription.skip_tenant(&tenant).await? }.into())
    }

    async fn list(&self, request: Request<ListRequest>) -> Answer<ListSubscriptionsResponse> {
        let (session, request) = self.open(request)?;
        Ok(ListSubscriptionsResponse { subscriptions: session.subscriptions(request).await? }.into())
    }

    async fn list_groups(&self, request: Request<ListRequest>) -> Answer<ListGroupsResponse> {
        let (session, request) = self.open(request)?;
        Ok(ListGroupsResponse { groups: session.groups(request).await? }.into())
    }
}

impl Service {
    async fn listing(
        &self,
        request: Request<ListFailuresRequest>,
    ) -> Result<(Permitted<Subscription>, ListOptions), Error> {
        let (session, request) = self.open(request)?;
        let subscription =
            session.subscription(&request.namespace, &request.subscription, Right::Operate).await?;
        let limit = Some(request.limit).filter(|limit| *limit > 0);
        let filter = [request.tenant, request.key, request.reason, request.reason_contains, request.id];
        Ok((subscription, failures::list_options(limit, &request.cursor, failures::filter(filter))?))
    }

    async fn tenant(
        &self,
        request: Request<TenantRequest>,
    ) -> Result<(Permitted<Subscription>, String), Error> {
        let (session, TenantRequest { namespace, subscription, tenant }) = self.open(request)?;
        let subscription = session.subscription(&namespace, &subscription, Right::Operate).await?;
        Ok((subscription, tenant.ok_or_else(|| Error::invalid("give a `tenant`"))?))
    }

    async fn choice(
        &self,
        request: Request<ChooseFailuresRequest>,
    ) -> Result<(Permitted<Subscription>, Selection), Error> {
        let (session, request) = self.open(request)?;
        let subscription =
            session.subscription(&request.namespace, &request.subscription, Right::Operate).await?;
        // A server of 0.1 knows no `matching`, and would take such a request for all.
        if request.all && request.matching.is_some() {
            return Err(Error::invalid("give `matching` in place of `all`, not beside it"));
        } else if request.matching == Some(Default::default()) {
            return Err(Error::invalid("`matching` has nothing set: give `all` if that is meant"));
        }
        let (ids, all) =
            (Some(&request.ids[..]).filter(|ids| !ids.is_empty()), request.all || request.matching.is_some());
        Ok((subscription, failures::selection(ids, all, request.matching.unwrap_or_default())?))
    }

    async fn settle(
        &self,
        request: Request<SettleRequest>,
        verdict: fn(Option<Duration>, String) -> Option<Verdict>,
    ) -> Answer<SettleResponse> {
        let (session, request) = self.open(request)?;
        let subscription =
            session.subscription(&request.namespace, &request.subscription, Right::Settle).await?;
        let verdict = verdict(request.delay_ms.map(Duration::from_millis), request.reason);
        Ok(SettleResponse { stale: receive::settle(&subscription, &request.receipts, verdict).await? }.into())
    }

    /// Ends when the caller hangs up, or has closed its side and used up its credit.
    async fn stream(
        session: Session,
        mut requests: Streaming<ConsumeRequest>,
        deliveries: &Deliveries,
    ) -> Result<(), Status> {
        let first = requests
            .message()
            .await?
            .ok_or_else(|| Error::invalid("the first request must name a subscription"))?;
        let subscription =
            session.subscription(&first.namespace, &first.subscription, Right::Consume).await?;
        let mut options = ReceiveOptions::default();
        (options.wait, options.member, options.group) = (WAIT_PER_CALL, first.member, first.group);
        let (mut requests, mut credit) = (requests.fuse(), first.credit);
        loop {
            while let Some(request) = if credit == 0 {
                subscription.while_permitted(requests.next().map(Ok)).await?
            } else {
                requests.next().now_or_never().flatten()
            } {
                credit = credit.saturating_add(request?.credit);
            }
            let Some(place) = deliveries.reserve().await.ok().filter(|_| credit > 0) else { return Ok(()) };
            options.max = credit.min(limits::REQUEST_MESSAGES as u32);
            let leased = receive::receive(&subscription, &options).await?;
            if deliveries.is_closed() {
                return give_back(&subscription, &leased).await;
            }
            if !leased.is_empty() {
                credit = credit.saturating_sub(leased.len() as u32);
                place.send(Ok(response(leased)));
            }
        }
    }
}

async fn give_back(subscription: &Subscription, leased: &[Leased]) -> Result<(), Status> {
    let receipts: Vec<_> = leased.iter().map(|leased| leased.receipt).collect();
    subscription.settle(&receipts, &Verdict::Release { delay: Duration::ZERO }).await?;
    Ok(())
}

fn page(failures: Failures) -> ListFailuresResponse {
    let message = |Failure { id, attempts, reason, message, failed_at, .. }| FailedMessage {
        failed_at: failed_at.map(Time::rfc3339),
        id: id.to_string(),
        attempts,
        reason,
        event: Some(message.into()),
    };
    let cursor = failures.cursor.map(|cursor| cursor.to_string()).unwrap_or_default();
    ListFailuresResponse { messages: failures.messages.into_iter().map(message).collect(), cursor }
}

fn response(leased: Vec<Leased>) -> ReceiveResponse {
    let message = |leased: Leased| LeasedMessage {
        receipt: leased.receipt.to_string(),
        attempt: leased.attempt,
        partition: leased.receipt.partition.0,
        offset: leased.receipt.offset.0,
        version: leased.version,
        stored_at: leased.stored_at.map(Time::rfc3339),
        event: Some(leased.message.into()),
    };
    ReceiveResponse { messages: leased.into_iter().map(message).collect() }
}
