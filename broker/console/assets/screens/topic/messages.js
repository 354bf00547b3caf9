// Browsing, searching and following a topic's messages.
/** @import { Params, Topic } from '../../api/types.js' */
/** @import { Tab, TabContext } from './screen.js' */
import { listMessages } from '../../api/topics.js';
import { amended } from '../../routes.js';
import { Follower } from '../../state/follower.js';
import { Pager } from '../../state/pager.js';
import { h } from '../../view/dom.js';
import { filterForm } from '../../view/forms.js';
import { tabs } from '../../view/layout.js';
import { messageTable } from '../../view/message-table.js';
import { paged } from '../../view/pages.js';
import { empty, failure, loading } from '../../view/states.js';

const MATCHES = [{ name: 'id', label: 'Id' }, { name: 'key', label: 'Key' }, { name: 'tenant', label: 'Tenant' }, { name: 'type', label: 'Type' }];
const TIMES = [{ name: 'since', label: 'Since', placeholder: '-15m, or RFC 3339' }, { name: 'until', label: 'Until', placeholder: 'now' }];

/** @param {TabContext} context @returns {Tab} */
export function messagesTab(context) {
  const { route } = context;
  const { id, key, tenant, type, order, follow } = route.params;
  const list = (follow ? following : browsing)(context, { id, key, tenant, type });
  const mode = follow ? 'follow' : order === 'oldest' ? 'oldest' : 'newest';
  return {
    ...list,
    view: topic => [
      filterForm(route, follow ? MATCHES : [...MATCHES, ...TIMES]),
      h('div.toolbar', tabs([
        { label: 'Newest first', href: amended(route, { order: undefined, follow: undefined }), current: mode === 'newest' },
        { label: 'Oldest first', href: amended(route, { order: 'oldest', follow: undefined }), current: mode === 'oldest' },
        { label: 'Follow', href: amended(route, { follow: 1 }), current: mode === 'follow' },
      ], 'choices')),
      list.view(topic),
    ],
  };
}

/** @param {TabContext} context @param {Params} filter @returns {Tab} */
function browsing({ ref, route, signal: lifetime }, filter) {
  const { since, until, order } = route.params;
  const params = { ...filter, from: since, until };
  const isNarrowed = Object.values(params).some(value => value !== undefined);
  const pager = new Pager(lifetime, (page, signal) =>
    listMessages(ref, { ...params, ...page, order: order === 'oldest' ? undefined : 'newest' }, signal));
  /** @param {Topic} topic */
  const nothing = topic => empty(isNarrowed ? 'No message matches' : 'No message is stored', [
    isNarrowed ? 'Each field must match exactly. ' : 'Publish a test event, or follow the topic to see the next one. ',
    topic.type === 'Queue' && 'A Queue drops a message once every subscription has settled it.',
  ]);
  return {
    view: topic => paged(pager, messages => messageTable(topic, topic, messages), nothing(topic)),
    published: () => void pager.refresh(),
  };
}

/** @param {TabContext} context @param {Params} filter @returns {Tab} */
function following({ ref, signal }, filter) {
  const follower = new Follower(signal, ref, filter);
  return {
    view: topic => [
      Boolean(follower.error) && failure(follower.error),
      follower.skipped && h('p.hint', 'Messages have arrived faster than they can be shown, so some are left out. Narrow the search to see all.'),
      follower.items.length > 0 && messageTable(topic, topic, follower.items),
      !follower.items.length && !follower.error && (follower.started ? empty('Waiting for the next message', 'It appears here as soon as it is stored.') : loading()),
    ],
  };
}
