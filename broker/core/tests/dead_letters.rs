//! The bound on dead letters, and their numbers.

use millrace_api::{
    AttributesBuilder, Batch, Epoch, Format, Message, Offset, ProducerId, SubscriptionId, Time,
    proto::broker::Routes,
};
use millrace_core::{
    partition::{Append, Command, Config, Outcome, Partition, Step, SubscriptionSettings, Verdict},
    tables::MemoryTables,
};

#[test]
fn past_a_gibibyte_of_dead_letters_a_message_keeps_retrying() {
    let (subscription, mut partition, mut tables) =
        (SubscriptionId(1), Partition::default(), MemoryTables::default());
    let mut apply = |partition: &mut Partition, command| {
        let applied = partition.apply(Time(1), command, &tables).expect("the rows are whole");
        tables.write(applied.changes);
        applied.outcome
    };
    let routes = Routes { epoch: 1, ..Routes::default() };
    let subscriptions = [(subscription, SubscriptionSettings::default())].into();
    apply(
        &mut partition,
        Command::Configure(Box::new(Config { step: Step(1), routes, subscriptions, ..Config::default() })),
    );

    // Every copy shares these bytes.
    let largest =
        Message::new(AttributesBuilder::default().fill_in(), vec![0; 16 << 20]).expect("it is valid");
    let batch: Batch = [largest].iter().collect();
    for number in 0..65 {
        apply(
            &mut partition,
            Command::Append(Append::checked(ProducerId([0; 16]), number, Some(Epoch(1)), batch.clone())),
        );
        let revision = partition.progress(subscription).expect("it is there").revision();
        let leased =
            apply(&mut partition, Command::Lease { subscription, revision, offsets: vec![Offset(number)] });
        let Outcome::Leased(grants) = leased else { panic!("{leased:?}") };
        let (verdict, leases) = (Verdict::Reject { reason: String::new() }, vec![grants[0].lease]);
        apply(&mut partition, Command::Settle { subscription, verdict, leases });
    }
    let progress = partition.progress(subscription).expect("it is there");
    assert_eq!((progress.dead_letters(), progress.failing(Offset(0)).collect()), (64, vec![Offset(64)]));
}

#[test]
fn a_partition_that_a_recovery_began_again_reuses_no_dead_letters_number() {
    let (subscription, mut partition, first_offset) =
        (SubscriptionId(1), Partition::default(), Offset(1 << 50));
    let subscriptions = [(subscription, SubscriptionSettings::default())].into();
    let config =
        Config { step: Step(1), format: Format::V2, first_offset, subscriptions, ..Config::default() };
    partition
        .apply(Time(1), Command::Configure(config.into()), &MemoryTables::default())
        .expect("there are no rows");
    assert_eq!(partition.progress(subscription).expect("it is there").next_dead_letter(), first_offset.0);
}
