//! The simulated machines, and starting and killing their brokers.

use std::{cell::RefCell, rc::Rc, time::Duration};

use tokio::{sync::oneshot, time::sleep};
use turmoil::Sim;

use crate::{conditions::Conditions, machine::Machine};

/// The host on which the scenarios and the faults run.
pub const CLIENTS: &str = "clients";
const MACHINES: [&str; 5] = ["a", "b", "c", "d", "e"];
const LOOK_EVERY: Duration = Duration::from_millis(100);

type Order = Box<dyn FnOnce(&mut Sim<'static>)>;

pub struct Cluster {
    pub conditions: Conditions,
    pub machines: Vec<Rc<Machine>>,
    /// Queued actions that need the whole `Sim`, which is available only between two of its steps.
    orders: RefCell<Vec<Order>>,
}

impl Cluster {
    pub fn new(conditions: Conditions, simulation: &mut Sim<'static>) -> Rc<Self> {
        let machine = |(index, name)| Rc::new(Machine::new(name, index < conditions.brokers, conditions));
        let machines = MACHINES.into_iter().enumerate().map(machine).collect();
        let cluster = Rc::new(Self { conditions, machines, orders: RefCell::default() });
        for machine in &cluster.machines {
            let (name, cluster, machine) = (machine.name, cluster.clone(), machine.clone());
            simulation.host(name, move || {
                let (cluster, machine) = (cluster.clone(), machine.clone());
                async move {
                    if machine.is_member.get() {
                        machine.is_running.set(true);
                        machine.serve().await;
                    }
                    // Kill the host when the broker returns, since a real exit ends all of a
                    // process's tasks and connections.
                    cluster.kill(&machine).await;
                    Ok(())
                }
            });
        }
        cluster
    }

    pub fn members(&self) -> impl Iterator<Item = &Rc<Machine>> + Clone {
        self.machines.iter().filter(|machine| machine.is_member.get())
    }

    /// Resolves once `order` has been carried out.
    pub async fn order(&self, order: impl FnOnce(&mut Sim<'static>) + 'static) {
        let (done, carried_out) = oneshot::channel();
        self.orders.borrow_mut().push(Box::new(move |simulation| {
            order(simulation);
            // The receiver may be gone, since the task that ordered a kill may have run on the killed machine.
            let _ = done.send(());
        }));
        carried_out.await.unwrap();
    }

    pub fn carry_out_orders(&self, simulation: &mut Sim<'static>) {
        self.orders.take().into_iter().for_each(|order| order(simulation));
    }

    pub async fn kill(&self, machine: &Rc<Machine>) {
        let machine = machine.clone();
        self.order(move |simulation| {
            simulation.crash(machine.name);
            machine.is_running.set(false);
            machine.awaited.replace(Some("its start".into()));
        })
        .await;
    }

    pub async fn start(&self, machine: &Machine) {
        let name = machine.name;
        machine.terminate.take();
        self.order(move |simulation| simulation.bounce(name)).await;
    }

    /// Stops a broker in good order, and waits for its exit.
    pub async fn terminate(&self, machine: &Machine) {
        machine.terminate.borrow().cancel();
        while machine.is_running.get() {
            sleep(LOOK_EVERY / 10).await;
        }
    }

    pub async fn ready(&self) {
        while !self.members().all(|machine| machine.is_ready()) {
            sleep(LOOK_EVERY).await;
        }
    }

    pub fn describe_unready(&self) -> String {
        let describe = |machine: &Rc<Machine>| {
            Some(format!("{} waits for {}", machine.name, machine.awaited.borrow().as_ref()?))
        };
        Vec::from_iter(self.members().filter_map(describe)).join("; ")
    }
}
