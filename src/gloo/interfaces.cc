#include "gloo/interfaces.h"

#include <gloo/common/logging.h>
#include <gloo/transport/tcp/device.h>

namespace allfold::detail {
namespace {

// The device is created on a thread that blocks signals, because Gloo's I/O thread inherits that
// mask, and its sockets can raise SIGPIPE.
GlooDevice deviceOn(std::string_view interface) try {
  return std::async(std::launch::async,
                    [&] {
                      becomeBackgroundThread();
                      ::gloo::transport::tcp::attr where;
                      where.iface = interface;
                      return ::gloo::transport::tcp::CreateDevice(where);
                    })
      .get();
} catch (const ::gloo::EnforceNotMet& error) {
  refuse("GLOO_SOCKET_IFNAME names '", interface, "', which Gloo cannot use: ", error.what());
}

}  // namespace

std::vector<GlooDevice> devicesOn(std::string_view interfaces) {
  std::vector<GlooDevice> devices;
  std::istringstream list{std::string(interfaces)};
  for (std::string name; std::getline(list, name, ',');) {
    if (!trimmed(name).empty()) {
      devices.push_back(deviceOn(trimmed(name)));
    }
  }
  return devices;
}

}  // namespace allfold::detail
