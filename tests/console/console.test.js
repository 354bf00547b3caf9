// One process for all cases, so that they share a browser. The slowest come first.
import './cases/cluster.js';
import './cases/access.js';
import './cases/scale.js';
import './cases/overview.js';
import './cases/topic.js';
import './cases/subscription.js';
import './cases/dead-letters.js';
import './cases/message.js';
import './cases/hostile-text.js';
import './cases/guards.js';
import { runConsoleTests } from './support/suite.js';

runConsoleTests();
