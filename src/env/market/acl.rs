//! Messages in the string form of FIPA's Agent Communication Language (SC00070).

use std::fmt::{self, Display, Formatter};

use super::message::{Address, Content, Message, Review, Sla, Topic};

/// A message that was sent at a time, in seconds from the start.
pub(super) struct Acl<'a>(pub &'a Message, pub f64);

impl Display for Address {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        match self {
            Self::Resource(index) => write!(out, "resource-{index}"),
            Self::Directory(index) => write!(out, "df-{index}"),
            Self::Broker(index) => write!(out, "broker-{index}"),
            Self::Keeper => write!(out, "keeper"),
        }
    }
}

/// A DateTime token. A simulation starts at the Unix epoch.
fn date_time(seconds: f64) -> impl Display {
    let moment = jiff::Timestamp::from_millisecond((seconds * 1e3).round() as i64).unwrap_or(jiff::Timestamp::MAX);
    moment.strftime("%Y%m%dT%H%M%S%3fZ")
}

fn set<T>(items: &[T], item: impl Fn(&T) -> String) -> String {
    format!("(set{})", items.iter().map(|each| format!(" {}", item(each))).collect::<String>())
}

fn slas(slas: &[Sla]) -> String {
    set(slas, |Sla { provider, task, start, end, seconds, price, quality, .. }| {
        format!(
            "(sla :provider resource-{provider} :task {task} :start {start:.3} :end {end:.3} :seconds {seconds:.3} \
             :price {price:.6} :quality {quality:.3})"
        )
    })
}

/// The performative, the protocol and the content.
fn parts(content: &Content) -> (&'static str, Option<&'static str>, String) {
    let (request, query, net) = (Some("fipa-request"), Some("fipa-query"), Some("fipa-contract-net"));
    let providers = |providers: &[u32]| set(providers, |provider| format!("resource-{provider}"));
    match content {
        Content::Register(types) => ("request", request, format!("register :types {types}")),
        Content::Registered => ("inform", request, "registered".to_owned()),
        Content::Search(search) => (
            "request",
            request,
            format!("search :for broker-{} :types {} :wanted {}", search.broker, search.types, search.wanted),
        ),
        Content::Found { providers: found, .. } => ("inform", request, format!("found {}", providers(found))),
        Content::Call(call) => (
            "cfp",
            net,
            format!(
                "order :types {} :work {:.3} :typed-work {:.3} :deadline {:.3} :budget {:.6} \
                 :haste {:.3} :min-quality {} :min-reliability {}",
                call.types,
                call.work,
                call.typed_work,
                call.deadline,
                call.budget,
                call.haste,
                call.min_quality,
                call.min_reliability
            ),
        ),
        Content::Offer(offer) => (
            "propose",
            net,
            format!(
                "offer :pace {:.4} :price {:.9} :quality {:.3} :reliability {:.3} :busy {}",
                offer.pace,
                offer.price,
                offer.quality,
                offer.reliability,
                set(&offer.busy.0, |(start, end)| format!("(span {start:.3} {end:.3})"))
            ),
        ),
        Content::Refuse(reason) => ("refuse", net, format!("reason {reason}")),
        Content::Award { slas: awarded, going_price } => {
            ("accept-proposal", net, format!("award {} :going-price {going_price:.9}", slas(awarded)))
        }
        Content::Reject { reason, going_price } => {
            let going_price = going_price.map_or(String::new(), |price| format!(" :going-price {price:.9}"));
            ("reject-proposal", net, format!("reason {reason}{going_price}"))
        }
        Content::Signed(signed) => ("inform", net, format!("signed {}", slas(signed))),
        Content::Start { task } => ("request", None, format!("start :task {task}")),
        Content::Cancel { task } => ("cancel", net, format!("cancel :task {task}")),
        Content::Cancelled { task } => ("inform", net, format!("cancelled :task {task}")),
        Content::Done { task, seconds, quality } => {
            ("inform", net, format!("done :task {task} :seconds {seconds:.3} :quality {quality:.3}"))
        }
        Content::Failure { tasks, reason } => {
            ("failure", net, format!("failed :tasks {} :reason {reason}", set(tasks, u32::to_string)))
        }
        Content::Pay { task, amount } => ("inform", None, format!("paid :task {task} :amount {amount:.6}")),
        Content::File(filed) => ("inform", None, format!("signed {}", slas(filed))),
        Content::Review { task, review: Review::Delivered { seconds, quality } } => {
            ("inform", None, format!("delivered :task {task} :seconds {seconds:.3} :quality {quality:.3}"))
        }
        Content::Review { task, review: Review::Failed } => ("inform", None, format!("failed :task {task}")),
        Content::Review { task, review: Review::Cancelled } => ("inform", None, format!("cancelled :task {task}")),
        Content::AskStandings(asked) => ("query-ref", query, format!("standings {}", providers(asked))),
        Content::Standings(standings) => {
            let standings = set(standings, |(provider, standing)| {
                format!(
                    "(standing resource-{provider} :overrun {:.3} :quality {:.3} :reliability {:.3})",
                    standing.overrun, standing.quality, standing.reliability
                )
            });
            ("inform", query, format!("standings {standings}"))
        }
        Content::Received(serial) => ("confirm", None, format!("received :serial {serial}")),
        Content::NotUnderstood(reason) => ("not-understood", None, format!("reason {reason}")),
        Content::Garbled => ("inform", None, "garbled".to_owned()),
    }
}

impl Display for Acl<'_> {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        let (Message { from, to, topic, serial, content }, sent) = (self.0, self.1);
        let (performative, protocol, text) = parts(content);
        write!(out, "({performative} :sender (agent-identifier :name {from})")?;
        write!(out, " :receiver (set (agent-identifier :name {to})) :content \"(({text}))\" :ontology grid-market")?;
        protocol.iter().try_for_each(|protocol| write!(out, " :protocol {protocol}"))?;
        match *topic {
            Topic::REGISTRATION => write!(out, " :conversation-id registration-{}", from.min(to))?,
            Topic { order, round } => write!(out, " :conversation-id order-{order}-round-{round}")?,
        }
        if let Content::Call(call) = content {
            write!(out, " :reply-by {}", date_time(call.reply_by))?;
        }
        if *serial > 0 {
            write!(out, " :X-serial {serial}")?;
        }
        write!(out, " :X-sent {})", date_time(sent))
    }
}
