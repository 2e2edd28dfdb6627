#include "policies/tuning/plan.h"

#include <fmt/format.h>

#include <algorithm>

#include "policies/config_values.h"
#include "policies/tuning/claims.h"

namespace far::tuning {
namespace {

using Sizes = std::vector<Pages>;

/// A sample of pages can miss a few hot ones, so no section in use gets less.
Pages least_in_use(Pages budget) { return std::max(budget / 64, kSmallestShare); }

/// With much room a scan moves in whole chunks, which is cheapest, but the program waits while each
/// window's first chunk is put in. With this little, it waits for one line.
constexpr Pages kLittleRoom = to_pages(mib(4));

/// Whether the link would keep up with it even in short transfers.
bool is_leisurely(const Profile& profile, const Group& group) {
  constexpr double kMargin = 3;
  double busy = profile.seconds;
  for (const Object& object : profile.objects) busy -= object.stall;
  double pages = 0;
  for (const std::size_t object : group.objects) pages += profile.objects[object].lines.front();
  return busy > kMargin * pages * profile.link.streamed(amount(kLittleRoom));
}

void limit_streams(const Profile& profile, Choices::StreamRoom room, std::vector<Group>& groups) {
  if (room == Choices::StreamRoom::much) return;
  for (Group& group : groups) {
    if (group.pattern != Pattern::sequential || !only_passes_through(profile, group)) continue;
    if (room == Choices::StreamRoom::little || is_leisurely(profile, group)) {
      group.most = kLittleRoom * group.objects.size();
    }
  }
}

bool uses(const Phase& phase, std::size_t group) {
  return group == 0 || (phase.used & only_section(group)) != 0;
}

SizingProblem pose(const Profile& profile, const std::vector<Group>& groups,
                   const std::vector<Phase>& phases) {
  SizingProblem problem{.budget = profile.budget};
  const Pages least = least_in_use(profile.budget);
  const Pages most = profile.budget.beyond(least * (groups.size() - 1));
  for (std::size_t phase = 0; phase < phases.size(); ++phase) {
    std::vector<SizeRequest>& claims = problem.phases.emplace_back();
    for (std::size_t group = 0; group < groups.size(); ++group) {
      const GroupInPhase part(profile, groups[group], phases[phase]);
      const Pages ceiling = groups[group].most.value_or(profile.budget);
      claims.push_back(uses(phases[phase], group)
                           ? part.claim_in_use(std::min(least, ceiling), std::min(most, ceiling))
                           : part.claim_at_rest(most));
    }
    for (const auto& [follower, count] : phases[phase].followers) {
      problem.changes.push_back({phase, follower, count});
    }
  }
  return problem;
}

/// Divides what the options leave among the sections in use: first those that cannot hold all.
Sizes with_spare(const Profile& profile, const Plan& plan, const Phase& phase, Sizes sizes) {
  Pages spare = profile.budget;
  std::vector<std::size_t> short_of_room;
  std::vector<std::size_t> in_use;
  for (std::size_t group = 0; group < sizes.size(); ++group) {
    spare -= sizes[group];
    if (!uses(phase, group) || plan.groups[group].most) continue;
    in_use.push_back(group);
    if (GroupInPhase(profile, plan.groups[group], phase).size() > amount(sizes[group])) {
      short_of_room.push_back(group);
    }
  }
  const std::vector<std::size_t>& takers = short_of_room.empty() ? in_use : short_of_room;
  double total = 0;
  for (const std::size_t group : takers) total += amount(sizes[group]);
  for (const std::size_t group : takers) {
    sizes[group] += whole(amount(spare) * amount(sizes[group]) / total);
  }
  return sizes;
}

/// The sizes for each of `phases`. Records in `plan` whether they are exact.
std::vector<Sizes> solve(const Profile& profile, Plan& plan, const std::vector<Phase>& phases) {
  const SizingProblem problem = pose(profile, plan.groups, phases);
  const std::optional<Sizing> exact = size_by_integer_program(problem);
  const Sizing sizing = exact ? *exact : size_greedily(problem);
  plan.exact = plan.exact && exact.has_value();
  std::vector<Sizes> sizes;
  for (std::size_t phase = 0; phase < phases.size(); ++phase) {
    Sizes taken;
    for (std::size_t group = 0; group < plan.groups.size(); ++group) {
      taken.push_back(problem.phases[phase][group].options[sizing[phase][group]].size);
    }
    sizes.push_back(with_spare(profile, plan, phases[phase], taken));
  }
  return sizes;
}

/// What is in use comes first, and then what a following phase will use.
std::vector<std::size_t> fetches(const Profile& profile, const Plan& plan, const Phase& phase,
                                 const Sizes& sizes) {
  std::vector<std::size_t> now;
  std::vector<std::size_t> ahead;
  for (std::size_t group = 1; group < sizes.size(); ++group) {
    const auto is_worth_it = [&](const Phase& user) {
      return uses(user, group) &&
             GroupInPhase(profile, plan.groups[group], user).is_worth_fetching();
    };
    if (is_worth_it(phase)) now.push_back(group);
    if (uses(phase, group) || sizes[group] == kSmallestShare) continue;
    if (std::ranges::any_of(phase.followers, [&](const auto& follower) {
          return is_worth_it(plan.phases[follower.first]);
        })) {
      ahead.push_back(group);
    }
  }
  now.insert(now.end(), ahead.begin(), ahead.end());
  return now;
}

PhaseConfig configure(const Profile& profile, const Plan& plan, std::size_t number,
                      const Sizes& sizes) {
  const Phase& phase = plan.phases[number];
  PhaseConfig config{.name = fmt::format("phase-{}", number + 1),
                     .used = phase.used,
                     .sizes = {sizes.begin(), sizes.end()},
                     .fetch = fetches(profile, plan, phase, sizes),
                     .on_alloc = phase.on_alloc,
                     .on_free = phase.on_free};
  config.sizes.front().reset();
  for (const auto& [follower, count] : phase.followers) config.next.push_back(follower);
  std::ranges::stable_sort(config.next, std::greater{},
                           [&](std::size_t follower) { return phase.followers.at(follower); });
  return config;
}

/// A name that the program asks for would draw its far_alloc() into that section.
std::string unused_name(const Profile& profile, const Plan& plan, const std::string& wanted) {
  std::string name = wanted;
  const auto is_same = [&](const std::string& other) { return config::same_word(other, name); };
  for (int count = 2; std::ranges::any_of(plan.config.sections, is_same, &SectionConfig::name) ||
                      std::ranges::any_of(profile.objects, is_same, &Object::section);
       ++count) {
    name = fmt::format("{}-{}", wanted, count);
  }
  return name;
}

void add_sections(const Profile& profile, const Choices& choices, const Sizes& sizes, Plan& plan) {
  for (std::size_t group = 1; group < plan.groups.size(); ++group) {
    Pages room = sizes[group];
    for (const PhaseConfig& phase : plan.config.phases) {
      if ((phase.used & only_section(group)) != 0) {
        room = std::min(room, *phase.sizes[group]);
      } else if (*phase.sizes[group] > kSmallestShare) {
        // What it keeps must still hold a few lines.
        room = std::min(room, *phase.sizes[group] * 2);
      }
    }
    SectionConfig section = shape_section(profile, plan.groups[group], room, choices.longest_line);
    if (section.match) section.name = unused_name(profile, plan, section.name);
    if (choices.sizes) section.size = sizes[group];
    // A section keeps its number of sets, so one whose size changes cannot have any.
    const bool has_fixed_size = choices.sizes && plan.phases.empty();
    if (choices.direct_streams && has_fixed_size && section.replace == "fifo" &&
        plan.groups[group].pattern == Pattern::sequential) {
      section.ways = 1;
    }
    plan.config.sections.push_back(std::move(section));
  }
}

}  // namespace

Plan default_plan(const Profile& profile) {
  return {.config = {.local = profile.budget, .sections = {{.name = "default"}}}, .groups = {{}}};
}

Plan make_plan(const Profile& profile, const Choices& choices) {
  Plan plan = default_plan(profile);
  plan.groups = group_objects(profile, choices.short_lines);
  const auto has_short_lines = [](const Group& group) { return group.short_line != Bytes{}; };
  if (has_short_lines(plan.groups[0])) {
    plan.config.sections[0].short_lines = {plan.groups[0].short_line};
  }
  if (plan.groups.size() == 1) return plan;
  limit_streams(profile, choices.stream_room, plan.groups);
  const Sizes fixed = solve(profile, plan, {whole_run(profile, plan.groups)}).front();

  std::vector<Phase> phases = find_phases(profile, plan.groups);
  SectionSet planned = 0;
  for (const Phase& phase : phases) planned |= phase.used;
  // A section that no phase uses would keep its fixed size, which the phases have not allowed for.
  phases.front().used |= whole_run(profile, plan.groups).used & ~planned;
  // fard knows a phase by its faults, and rows that come as lines raise none.
  if (choices.phases && choices.sizes && phases.size() > 1 &&
      std::ranges::none_of(plan.groups, has_short_lines)) {
    plan.phases = std::move(phases);
    const std::vector<Sizes> sizes = solve(profile, plan, plan.phases);
    for (std::size_t phase = 0; phase < sizes.size(); ++phase) {
      plan.config.phases.push_back(configure(profile, plan, phase, sizes[phase]));
    }
  }
  add_sections(profile, choices, fixed, plan);
  return plan;
}

}  // namespace far::tuning
