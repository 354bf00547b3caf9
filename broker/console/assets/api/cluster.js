/** @import { Cluster } from './types.js' */
import { get } from './http.js';

/** @param {AbortSignal} signal @returns {Promise<Cluster>} */
export const getCluster = signal => get('cluster', {}, signal);
