/** @import { CloudEvent, Params, Why } from '../../api/types.js' */
/** @import { Route } from '../../routes.js' */
/** @import { Child } from '../../view/dom.js' */
/** @import { Source } from './sources.js' */
import { why } from '../../api/subscriptions.js';
import { parseQualified, subscriptionHref, topicHref } from '../../routes.js';
import { Answers } from '../../state/answers.js';
import { POLL_MS, poll } from '../../state/poll.js';
import { Remote } from '../../state/remote.js';
import { nameOf } from '../../state/session.js';
import { h } from '../../view/dom.js';
import { heading, panel, section } from '../../view/layout.js';
import { Slicer } from '../../view/pages.js';
import { empty, loaded } from '../../view/states.js';
import { table } from '../../view/table.js';
import { facts, link, literal } from '../../view/values.js';
import { explanation, stateBadge } from '../../view/why.js';
import { failureButtons } from '../failures/actions.js';
import { dataSection } from './data.js';

/** @param {Route} route @param {AbortSignal} signal @param {() => Promise<Source>} find @returns {import('../open.js').Screen} */
export function messageScreen(route, signal, find) {
  const found = new Remote(signal, async () => {
    const source = await find();
    return { source, data: source.event && dataSection(source.event, route) };
  }, { name: `message ${route.path} ${route.params.id} ${route.params.tenant} ${route.params.key}` });
  /** @type {Answers<Why>} */
  const states = new Answers(signal);
  const slicer = new Slicer(15);
  // Asking by id scans the log, so that is only repeated on request.
  void poll(signal, POLL_MS, async () => {
    if (found.value?.source.question?.offset !== undefined) states.refresh();
  });

  function refresh() {
    void found.refresh();
    states.refresh();
  }

  /** @param {Source} source @param {Params} question */
  function deliveries({ subscribers, topic, event }, question) {
    if (!subscribers.length) return empty('No subscription', 'Nothing subscribes to this topic, so the message goes to no worker.');
    /** @param {string} name */
    const answer = name => states.get(name, () => why(parseQualified(name), question, signal));
    return slicer.view(subscribers, names => {
      states.keepOnly(names);
      return table('Where it stands', names, name => name, [
        { title: 'Subscription', kind: 'lead', cell: name => link(subscriptionHref(parseQualified(name)), nameOf(parseQualified(name))) },
        { title: 'State', cell: name => stateBadge(answer(name)) },
        { title: 'Why', kind: 'wide', cell: name => explanation(answer(name), topic, parseQualified(name), event?.id) },
      ]);
    });
  }

  return {
    title: 'Message',
    view: () => loaded(found, ({ source, data }) => {
      const { kicker, event, failure, question } = source;
      return [
        heading(kicker, event ? literal(event.id) : 'The message is not there', !event && source.whyMissing,
          failure && failureButtons({ ...failure, after: refresh }, { ids: [failure.id] })),
        event && panel(facts(source.facts())),
        question && section('Where it stands', deliveries(source, question), h('button', { onclick: refresh }, 'Ask again')),
        event && h('div.columns', section('Attributes', panel(facts(attributes(source, event)))), data),
      ];
    }),
  };
}

/** The tenant, the key and the type lead to the messages that share them. @param {Source} source @param {CloudEvent} event */
function attributes({ topic, attributes: { keyAttribute, tenantAttribute } }, event) {
  const tenant = event[tenantAttribute];
  /** @type {Map<string, Params>} */
  const searches = new Map([['type', { type: event.type }]]);
  searches.set(keyAttribute, { tenant, key: event[keyAttribute] }).set(tenantAttribute, { tenant });
  return Object.entries(event).filter(([name]) => name !== 'data' && name !== 'data_base64').map(([name, value]) => {
    const search = searches.get(name);
    return /** @type {[string, Child]} */ ([name, search ? link(topicHref(topic, '', search), literal(value)) : literal(value)]);
  });
}
