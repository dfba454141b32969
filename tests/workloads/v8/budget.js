// Tells the workloads when they have had the milliseconds of CPU time in their first argument.

const { user, system } = process.cpuUsage();
const end = user + system + 1000 * Number(process.argv[2]);

exports.hasTime = function hasTime() {
  const { user, system } = process.cpuUsage();
  return user + system < end;
};
