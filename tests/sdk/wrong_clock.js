// Makes the clock of a page or a Node process three days slow. `clock.error` is by how much, in milliseconds.
globalThis.clock = { error: -3 * 86_400_000 };
{
  const TrueDate = Date;
  const trueNow = Date.now;
  const now = () => trueNow() + globalThis.clock.error;
  globalThis.Date = new Proxy(TrueDate, {
    construct: (_, args, target) => Reflect.construct(TrueDate, args.length ? args : [now()], target),
    get: (_, name) => (name === "now" ? now : TrueDate[name]),
  });
}
