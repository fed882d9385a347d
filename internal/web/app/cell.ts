import { useLayoutEffect, useState } from "preact/hooks";

/** A Cell is a value that components can follow. */
export class Cell<T> {
	private readonly followers = new Set<(value: T) => void>();

	constructor(public value: T) {}

	set(value: T) {
		if (value === this.value) return;
		this.value = value;
		for (const follower of [...this.followers]) follower(value);
	}

	follow(follower: (value: T) => void): () => void {
		this.followers.add(follower);
		return () => this.followers.delete(follower);
	}
}

export function useCell<T>(cell: Cell<T>): T {
	const [, show] = useState(cell.value);
	useLayoutEffect(() => {
		show(cell.value);
		return cell.follow(show);
	}, [cell]);
	return cell.value;
}
