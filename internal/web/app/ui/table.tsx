import type { ComponentChildren } from "preact";
import { useState } from "preact/hooks";
import { number } from "../format";

/** A minor column is hidden on a phone, a numeric one is set right, and a wide one wraps. */
export type Column<Row> = { name: string; cell: (row: Row) => ComponentChildren; is?: "minor" | "numeric" | "numeric minor" | "wide" | "wide minor" };

const batch = 100;

/** A column that is false is left out. Only the first rows are drawn, until more are asked for. */
export function Table<Row>(props: { rows: Row[]; columns: (Column<Row> | false)[]; keyOf: (row: Row) => string | number; empty: ComponentChildren }) {
	const [drawn, draw] = useState(batch);
	const columns = props.columns.filter((column) => column !== false);
	if (props.rows.length === 0) return <>{props.empty}</>;
	return (
		<div class="table">
			<table>
				<thead>
					<tr>
						{columns.map((column) => (
							<th key={column.name} scope="col" class={column.is}>
								{column.name}
							</th>
						))}
					</tr>
				</thead>
				<tbody>
					{props.rows.slice(0, drawn).map((row) => (
						<tr key={props.keyOf(row)}>
							{columns.map((column) => (
								<td key={column.name} class={column.is}>
									{column.cell(row)}
								</td>
							))}
						</tr>
					))}
				</tbody>
			</table>
			{props.rows.length > drawn && (
				<footer class="pager">
					<button type="button" onClick={() => draw(drawn + batch)}>
						Show more
					</button>
					{number(drawn)} of {number(props.rows.length)}
				</footer>
			)}
		</div>
	);
}
