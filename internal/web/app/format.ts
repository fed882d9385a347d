// Numbers, sizes and times as people read them.

const sizeUnits: Record<string, number> = {
	Ki: 2 ** 10,
	Mi: 2 ** 20,
	Gi: 2 ** 30,
	Ti: 2 ** 40,
	Pi: 2 ** 50,
	k: 1e3,
	K: 1e3,
	M: 1e6,
	G: 1e9,
	T: 1e12,
	P: 1e15,
};

/** The bytes of one of the API's sizes, such as 256Mi. */
export function bytesOf(size: string | undefined): number {
	const [, digits = "0", unit = ""] = /^([\d.]+)(\D*)$/.exec(size ?? "") ?? [];
	return Number(digits) * (sizeUnits[unit] ?? 1);
}

export function number(value: number): string {
	return value.toLocaleString("en", Math.abs(value) < 100 ? { maximumSignificantDigits: 3 } : { maximumFractionDigits: 0 });
}

export function bytes(value: number): string {
	const power = Math.min(Math.max(Math.floor(Math.log2(value) / 10), 0), 5);
	return `${number(value / 1024 ** power)} ${["B", "KiB", "MiB", "GiB", "TiB", "PiB"][power]}`;
}

export const percent = (part: number) => `${part > 0 && part < 0.01 ? "<1" : Math.round(100 * part)}%`;

export const counted = (count: number, one: string, many = `${one}s`) => `${number(count)} ${count === 1 ? one : many}`;

export function span(seconds: number): string {
	if (seconds < 1) return `${number(1000 * seconds)} ms`;
	if (seconds < 90) return `${Math.round(seconds)} s`;
	if (seconds < 90 * 60) return `${Math.round(seconds / 60)} min`;
	return seconds < 36 * 3600 ? `${Math.round(seconds / 3600)} h` : `${Math.round(seconds / 86400)} d`;
}

/** The server's messages start in lower case, to follow a name. */
export const sentence = (text: string) =>
	text.replace(/^(it|its|the|a|an|no|there|this|all|what|or)\b/, (word) => word.charAt(0).toUpperCase() + word.slice(1));
