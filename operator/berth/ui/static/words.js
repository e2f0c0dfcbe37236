// Numbers, spans and times as text.

export function number(value) {
  return value.toLocaleString("en", { maximumFractionDigits: 2 });
}

export function counted(count, noun) {
  return `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
}

export function some(items, listed = 3) {
  const rest = items.length - listed;
  return items.slice(0, listed).join(", ") + (rest > 0 ? ` and ${number(rest)} more` : "");
}

/** Without its middle, since names mostly differ at their ends. */
export function shortened(text, most) {
  const half = Math.max(1, Math.floor((most - 1) / 2));
  return text.length > Math.max(most, 3) ? `${text.slice(0, half)}…${text.slice(-half)}` : text;
}

/** As the commands write it: 45s, 12m, 3h05m, 2d4h. */
export function span(seconds) {
  const whole = Math.max(0, Math.floor(seconds));
  const [days, hours, minutes] = [whole / 86400, (whole / 3600) % 24, (whole / 60) % 60].map(Math.floor);
  if (days) return `${days}d${hours}h`;
  if (hours) return `${hours}h${String(minutes).padStart(2, "0")}m`;
  return minutes ? `${minutes}m` : `${whole}s`;
}

export function seconds(timestamp) {
  return Date.parse(timestamp) / 1000;
}

const CLOCK = { hour: "2-digit", minute: "2-digit", hourCycle: "h23" };
export const DAY = { day: "numeric", month: "short" };

export function clock(unixSeconds, more = {}) {
  return new Date(unixSeconds * 1000).toLocaleString(undefined, { ...CLOCK, ...more });
}

export function moment(unixSeconds) {
  return clock(unixSeconds, { ...DAY, timeZoneName: "short" });
}

/** Berth's messages are made to follow "berth: ". */
export function sentence(text) {
  return text.charAt(0).toUpperCase() + text.slice(1) + (/[.?]$/.test(text) ? "" : ".");
}
