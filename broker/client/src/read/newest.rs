//! Reading from the newest message back, merged over the partitions' leaders.

use std::{cmp::Reverse, sync::Arc};

use futures::future::try_join_all;
use millrace_api::{
    Epoch, PartitionId, Result, Start, Time, limits,
    proto::broker::{Order, Position, position::At},
};

use super::{Page, ReadFrom, ReadOptions, partitions, request};
use crate::{Topic, view::TopicView};

impl Topic {
    pub(super) async fn read_newest(&self, view: Arc<TopicView>, options: &ReadOptions) -> Result<Page> {
        let (cursor, since) = match &options.from {
            ReadFrom::Cursor(cursor) => (Some(cursor), cursor.back_to.unwrap_or_default()),
            ReadFrom::Start(Start::At(time)) => (None, *time),
            ReadFrom::Start(Start::Earliest | Start::Latest) => (None, Time(0)),
        };
        let mut page = Page::begin(&view, &options.from.in_topic(&view)?)?;
        page.cursor.next.clear();
        page.cursor.back_to = Some(since);
        // A partition that the cursor does not know is newer than it.
        let position = |&partition: &u32| {
            let end =
                cursor.map(|cursor| cursor.next.get(&PartitionId(partition)).map_or(0, |offset| offset.0));
            Position { partition, at: Some(end.map_or(At::Latest(true), At::Offset)) }
        };
        let mut calls = Vec::new();
        for (leader, partitions) in view.by_leader(partitions(&view, options)) {
            let mut request = request(&view, &[], &options.from, Epoch(0), options);
            (request.from, request.since_ms) = (partitions.iter().map(position).collect(), since.0);
            request.set_order(Order::Newest);
            calls.push(self.read_at(leader, request));
        }
        let mut unread_until = 0;
        for response in try_join_all(calls).await? {
            unread_until = unread_until.max(response.left_until_ms);
            page.add(response);
        }
        page.keep_newest(options.limit as usize, Time(unread_until));
        Ok(page)
    }
}

impl Page {
    /// Leaves to the next page what is over the limit, and what may be older than a message that no leader has read yet.
    fn keep_newest(&mut self, limit: usize, unread_until: Time) {
        self.messages.sort_by_key(|stored| Reverse(stored.stored_at));
        let mut bytes = 0;
        let kept = self.messages.iter().take(limit).take_while(|stored| {
            let fits = bytes < limits::ANSWER_BYTES;
            bytes += stored.message.size();
            fits && stored.stored_at >= Some(unread_until)
        });
        for stored in self.messages.split_off(kept.count()) {
            let end = self.cursor.next.entry(stored.partition).or_default();
            *end = stored.offset.plus(1).max(*end);
            (self.caught_up, self.remaining) = (false, self.remaining + 1);
        }
    }
}
