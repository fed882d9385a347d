import { api, every } from "../api";
import { useLive } from "../live";

/** All nodes, with what they hold and use. */
export function useNodes() {
	return useLive(["nodes", "instances", "usage"], [], () => every((after) => api.GET("/v1/nodes", { params: { query: { after } } })));
}
