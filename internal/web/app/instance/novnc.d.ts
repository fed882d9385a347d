// The published types are for the path that noVNC had before 1.7.
declare module "@novnc/novnc" {
	export { default } from "@novnc/novnc/lib/rfb";
}
