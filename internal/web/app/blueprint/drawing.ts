// Where the boxes and arrows of a graph go.

export type Arrow = { from: string; to: string; ports: string[]; refused: boolean };

type Point = { x: number; y: number };

export type Drawing = {
	width: number;
	height: number;
	boxes: (Point & { key: string; name: string; width: number; height: number })[];
	lines: (Point & { path: string; label: string; refused: boolean })[];
};

/** A curve from the first point to the last, which the others pull at. */
function curve(points: Point[]): string {
	const bends = points.slice(1, -1).map((point, at, all) => {
		const next = all[at + 1];
		const end = next ? { x: (point.x + next.x) / 2, y: (point.y + next.y) / 2 } : (points.at(-1) ?? point);
		return `Q${point.x} ${point.y} ${end.x} ${end.y}`;
	});
	return `M${points[0]?.x} ${points[0]?.y}${bends.join("")}`;
}

export async function layOut(names: string[], arrows: Arrow[]): Promise<Drawing> {
	const dagre = await import("@dagrejs/dagre");
	const graph = new dagre.graphlib.Graph({ multigraph: true }).setGraph({
		rankdir: "LR",
		nodesep: 22,
		ranksep: 64,
		edgesep: 16,
		marginx: 20,
		marginy: 20,
	});
	// An end that is not one of the names gets a box as a source and another as a target, for no traffic leads through it.
	const sourceOf = (name: string) => (names.includes(name) ? `own ${name}` : `from ${name}`);
	const targetOf = (name: string) => (names.includes(name) ? `own ${name}` : `to ${name}`);
	const boxes = new Map(names.map((name) => [sourceOf(name), name]));
	for (const { from, to } of arrows) boxes.set(sourceOf(from), from).set(targetOf(to), to);
	for (const [key, name] of boxes) graph.setNode(key, { width: Math.max(8 * name.length + 32, 84), height: 38 });
	const labels = arrows.map(({ ports, refused }) => (refused ? "✕ " : "") + ports.slice(0, 3).join(", ") + (ports.length > 3 ? ", …" : ""));
	for (const [at, { from, to }] of arrows.entries()) {
		graph.setEdge(sourceOf(from), targetOf(to), { width: 7 * (labels[at]?.length ?? 0), height: 16, labelpos: "c" }, `e${at}`);
	}
	dagre.layout(graph);
	return {
		width: graph.graph().width ?? 0,
		height: graph.graph().height ?? 0,
		boxes: [...boxes].map(([key, name]) => ({ ...graph.node(key), key, name })),
		lines: arrows.map(({ from, to, refused }, at) => {
			const { points, x, y } = graph.edge(sourceOf(from), targetOf(to), `e${at}`);
			return { path: curve(points), label: labels[at] ?? "", x, y, refused };
		}),
	};
}
